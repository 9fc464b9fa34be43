"""Compiles CEL checks to Python that can only say "certainly true". Start at `compiler`."""
