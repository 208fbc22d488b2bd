"""Tests between nodes. But for `participants`, these modules need only the standard library."""
