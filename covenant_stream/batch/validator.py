from covenant_stream.api import Result, Split, Validator

__all__ = ["Result", "Split", "Validator"]
