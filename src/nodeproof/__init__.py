"""Keeps a GPU cluster the way its admins declared it, and proves that jobs can run on it."""

__version__ = "0.1.0"
