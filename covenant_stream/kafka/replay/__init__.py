"""Sends dead letters that now pass back to their raw topic, each once."""
