"""The memory of unique keys."""
