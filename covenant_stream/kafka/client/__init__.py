"""Talks to a cluster: questions about topics, and reading them."""
