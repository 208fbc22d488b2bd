"""Rulesets of every firewall tool in one form, and their verdict on whole ranges of connections."""
