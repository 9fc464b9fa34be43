"""Unique keys, and the windows that remember them."""
