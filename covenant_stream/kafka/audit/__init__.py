"""Reconciles the three topics of a route by content hash. It only reads."""
