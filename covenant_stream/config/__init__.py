"""Typed settings, which flags, variables and the config file all fill in."""
