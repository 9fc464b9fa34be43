"""What a contract is, and how one is read."""
