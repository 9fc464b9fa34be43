"""How a contract changes, and whom that affects."""
