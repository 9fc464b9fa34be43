"""Takes records from the raw topic to their commit. Start at `session.py`."""
