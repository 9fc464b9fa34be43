"""Drafts a contract from a sample of records."""
