"""Tests a contract: runs its examples, and makes records for it."""
