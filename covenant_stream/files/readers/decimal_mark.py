"""Whether a CSV file writes 1.5 or 1,5."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from covenant_stream.contract.wording import quoted
from covenant_stream.errors import InputError
from covenant_stream.files.source import DataSource

_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_GROUP_MARK = r"[. \x{a0}\x{202f}]"
_COMMA_NUMBER = f"^[-+]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUP_MARK}[0-9]{{3}})+)(?:,[0-9]+)?{_EXPONENT}$"
_WITH_COMMA = rf"^[-+]?[0-9][0-9. \x{{a0}}\x{{202f}}]*,[0-9]+{_EXPONENT}$"
_WITH_POINT = rf"^[-+]?[0-9]*\.[0-9]+{_EXPONENT}$"
_MAY_BE_THOUSANDS = "^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_ADVICE = "say which it is with --decimal-comma or --decimal-point"


class DecimalMark:
    def __init__(self, source: DataSource, comma_delimited: bool) -> None:
        self._notes = source.notes
        self._is_comma = source.options.decimal_comma
        self._is_settled = self._is_comma is not None
        self._comma_delimited = comma_delimited

    def numeric_among(self, batch: pa.RecordBatch, names: Iterable[str]) -> list[str]:
        """The columns whose cells are all numbers, by one mark or the other."""
        either = f"{_COMMA_NUMBER}|{_WITH_POINT}"
        return [
            name for name in names if not pc.match_substring_regex(batch.column(name), either).false_count
        ]

    def with_points(self, batch: pa.RecordBatch, numeric: Iterable[str]) -> pa.RecordBatch:
        """The batch with the numbers in these columns written as in JSON."""
        present = set(batch.schema.names)
        columns = {name: batch.column(name) for name in numeric if name in present}
        if not self._is_settled:
            (self._hint if self._comma_delimited else self._observe)(columns)
        if self._is_comma:
            for name, cells in columns.items():
                rewritten = pc.replace_substring(pc.replace_substring_regex(cells, _GROUP_MARK, ""), ",", ".")
                chosen = pc.if_else(pc.match_substring_regex(cells, _COMMA_NUMBER), rewritten, cells)
                batch = batch.set_column(batch.schema.get_field_index(name), name, chosen)
        return batch

    def _hint(self, columns: dict[str, pa.Array]) -> None:
        """Where commas separate cells, one in a number is more likely a fault than a convention."""
        for name, cells in columns.items():
            # A look at the bytes first, as nearly no file has any.
            if (
                len(cells)
                and b"," in cells.buffers()[2].to_pybytes()
                and _evidence({name: cells}, _WITH_COMMA)[1]
            ):
                self._notes.append(
                    f"column {quoted(name)} has commas in numbers; if they mark decimals, use --decimal-comma"
                )
                self._is_settled = True
                return

    def _observe(self, columns: dict[str, pa.Array]) -> None:
        comma, maybe_comma = _evidence(columns, _WITH_COMMA)
        point, maybe_point = _evidence(columns, _WITH_POINT)
        if (comma and (point or self._is_comma is False)) or (point and self._is_comma):
            raise InputError(
                f"it has both decimal commas and points (see column {quoted(comma or point)}); {_ADVICE}"
            )
        if self._is_comma is not None:
            return
        if comma:
            self._is_comma = True
            self._notes.append("numbers were read with a decimal comma; --decimal-point turns that off")
        elif maybe_comma and not point:
            raise InputError(
                f"in column {quoted(maybe_comma)}, the comma of a number such as 1,234 "
                f"may mark decimals or thousands; {_ADVICE}"
            )
        elif maybe_point:
            self._is_comma = False


def _evidence(columns: dict[str, pa.Array], pattern: str) -> tuple[str | None, str | None]:
    """A column that surely uses the mark for decimals, and one that may."""
    possible = None
    for name, cells in columns.items():
        marked = cells.filter(pc.match_substring_regex(cells, pattern))
        if len(marked):
            if pc.match_substring_regex(marked, _MAY_BE_THOUSANDS).false_count:
                return name, name
            possible = name
    return None, possible
