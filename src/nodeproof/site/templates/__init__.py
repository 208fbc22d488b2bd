"""Jinja2 templates, and the variables that a host gives them."""
