"""A site's YAML, with each value's text and line kept for error messages."""
