"""Only for pickles of the first release, which name this package."""
