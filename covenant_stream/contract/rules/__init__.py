"""The value rules. To add one, write its class and list it here."""

from covenant_stream.contract.rules.allowed import Allowed
from covenant_stream.contract.rules.base import Rule
from covenant_stream.contract.rules.bounds import ExclusiveMax, ExclusiveMin, Max, Min
from covenant_stream.contract.rules.digits import MultipleOf, Precision, Scale
from covenant_stream.contract.rules.format import Format
from covenant_stream.contract.rules.json_schema import JsonSchema
from covenant_stream.contract.rules.pattern import Pattern
from covenant_stream.contract.rules.sizes import MaxItems, MaxLength, MinItems, MinLength
from covenant_stream.contract.rules.unique_items import UniqueItems

RULES: tuple[type[Rule], ...] = (
    MinLength,
    MaxLength,
    Pattern,
    Format,
    Min,
    Max,
    ExclusiveMin,
    ExclusiveMax,
    MultipleOf,
    Precision,
    Scale,
    Allowed,
    MinItems,
    MaxItems,
    UniqueItems,
    JsonSchema,
)
"""In the order in which a value is checked."""
