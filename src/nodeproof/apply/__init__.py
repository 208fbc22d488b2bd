"""From results to changes: planning them, rolling them out, and rolling them back."""
