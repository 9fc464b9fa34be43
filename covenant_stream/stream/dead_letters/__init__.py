"""Reads dead letters back: to explain them, to show them safely, and to judge them again."""
