"""Hosts and groups, from each kind of inventory."""
