"""The dead-letter envelope: writing it, reading it back, masking it, and choosing what to replay."""
