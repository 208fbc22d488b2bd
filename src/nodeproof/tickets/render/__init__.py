"""A settled ticket, for a terminal or as a reply."""
