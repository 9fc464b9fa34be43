"""The fast path: proves records clean on their raw bytes, without parsing them."""
