"""Enforce data contracts on records, files and data frames. docs/library.md is the guide."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from covenant_stream.api import Result, Split, Validator, assert_conforms, check
    from covenant_stream.contract.findings import ContractError
    from covenant_stream.contract.loading import load_contract, parse_contract
    from covenant_stream.contract.model import Contract
    from covenant_stream.engine.report import Report
    from covenant_stream.engine.verdict import Violation
    from covenant_stream.errors import CovenantError
    from covenant_stream.version import __version__
else:
    # Every command imports this package, so a name is imported only when it is asked for.
    _HOMES = {
        "api": ("Result", "Split", "Validator", "assert_conforms", "check"),
        "contract.findings": ("ContractError",),
        "contract.loading": ("load_contract", "parse_contract"),
        "contract.model": ("Contract",),
        "engine.report": ("Report",),
        "engine.verdict": ("Violation",),
        "errors": ("CovenantError",),
        "version": ("__version__",),
    }

    def __getattr__(name):
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "Contract",
    "ContractError",
    "CovenantError",
    "Report",
    "Result",
    "Split",
    "Validator",
    "Violation",
    "__version__",
    "assert_conforms",
    "check",
    "load_contract",
    "parse_contract",
]
