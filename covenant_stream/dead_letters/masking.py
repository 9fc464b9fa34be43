"""What may be shown of a dead letter. Commands, searches and pages see only this, never the letter itself."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from covenant_stream.clock import utc_stamp
from covenant_stream.contract.model import Contract, Field, join_path
from covenant_stream.dead_letters.letter import Complaint, Letter

HIDDEN = "(hidden)"
_INDEX = re.compile(r"\[[0-9]+\]")
_STEP = re.compile(r"[.\[]")
_NO_DETAILS = "the details are hidden, as they may be sensitive"
_TEXT_LIMIT = 64 * 1024
_NEEDS_CONTRACT = "hidden, as the contract has sensitive fields; give the contract with -c to see the rest"
_NOT_A_RECORD = "hidden, as the contract has sensitive fields and this cannot be read as a record"


@dataclass(frozen=True)
class Payload:
    record: Any = None
    """JSON values, with numbers as `orjson.Fragment`s. None if there is only `text`, or nothing."""
    text: str | None = None
    note: str | None = None
    """Why not all of it is shown."""


class _Mask:
    """For the letters of one model that were written with the same fields sensitive."""

    def __init__(self, roots: Sequence[Field], then: Iterable[str], suspect: bool) -> None:
        """`roots` are the given versions of the model: the last gives the shape, and any can hide a field.

        `then` has the fields that were sensitive when the letters were written. `suspect` means that a given
        contract has sensitive fields, and may be this one under another name.
        """
        self.root = roots[-1] if roots else None
        now = {label for root in roots for label, field in root.walk() if field.sensitive}
        self._labels = now.union(then)
        self.conceals = bool(self._labels) or (suspect and not roots)
        self._judge_hid_all = now.issubset(then) and (bool(then) or not self.conceals)

    def label(self, complaint: Complaint) -> str:
        """The field without indexes and map keys. An undeclared key keeps its name."""
        if complaint.rule == "check":
            return complaint.field
        located = self.root and _locate(self.root, complaint.field, "")
        return located[0] if located else _INDEX.sub("[]", complaint.field)

    def complaint(self, complaint: Complaint) -> Complaint:
        """A field may have become sensitive after the judge quoted it."""
        if self._judge_hid_all:
            return complaint
        if self.root is None:
            # Any step of the path but the first may be the key of a sensitive map.
            return Complaint(_STEP.split(complaint.field)[0], complaint.rule, _NO_DETAILS)
        label = self.label(complaint)
        if within := next((each for each in self._labels if _is_below(label, each)), None):
            return Complaint(within, complaint.rule, _NO_DETAILS)
        if complaint.rule in ("required_missing", "null_not_allowed", "unexpected_field"):
            return complaint
        declared = complaint.rule != "check" and _locate(self.root, complaint.field, "")
        if declared and not self._holds_sensitive(label) and (complaint.value or "")[:1] not in ("{", "["):
            return complaint
        return Complaint(complaint.field, complaint.rule, _NO_DETAILS)

    def value(self, value: Any, field: Field | None, label: str) -> Any:
        if field is None or label in self._labels:
            return HIDDEN
        value_type = type(value)
        wanted = ("array",) if value_type is list else ("object", "map") if value_type is dict else ()
        field = next((each for each in field.one_of if each.type in wanted), field)
        if value_type is dict and field.type == "object":
            return {
                key: self.value(each, field.fields.get(key), join_path(label, key))
                for key, each in value.items()
            }
        if value_type is dict and field.values and not self._names_a_key(label):
            return {key: self.value(each, field.values, join_path(label, "*")) for key, each in value.items()}
        if value_type is list and field.items:
            return [self.value(each, field.items, f"{label}[]") for each in value]
        undeclared_inside = bool(wanted) and field.type not in ("any", *wanted)
        return HIDDEN if undeclared_inside or (value is not None and self._holds_sensitive(label)) else value

    def _holds_sensitive(self, label: str) -> bool:
        return any(each == label or _is_below(each, label) for each in self._labels)

    def _names_a_key(self, label: str) -> bool:
        """Whether what is now a map was an object with a sensitive field."""
        return any(_is_below(each, label) and not each.startswith(f"{label}.*") for each in self._labels)


def _is_below(label: str, parent: str) -> bool:
    return not parent or label.startswith((f"{parent}.", f"{parent}["))


def _locate(field: Field, path: str, label: str) -> tuple[str, Field] | None:
    """The label and the field that a violation's path leads to."""
    if not path:
        return label, field
    if field.items and (index := _INDEX.match(path)):
        return _locate(field.items, path[index.end() :], f"{label}[]")
    path = path.removeprefix(".") if label else path
    for name in sorted(filter(path.startswith, field.fields), key=len, reverse=True):
        rest = path[len(name) :]
        if rest[:1] in ("", ".", "[") and (
            found := _locate(field.fields[name], rest, join_path(label, name))
        ):
            return found
    if field.values:
        # A map's key may hold dots itself, so the shortest one that leads somewhere is taken.
        for end in [*(step.start() for step in _STEP.finditer(path)), len(path)][-16:]:
            if found := _locate(field.values, path[end:], join_path(label, "*")):
                return found
    return next(
        filter(None, (_locate(each, f".{path}", label) for each in field.one_of if each.fields)), None
    )


class Shown:
    """A dead letter with every sensitive value taken out."""

    def __init__(self, letter: Letter, mask: _Mask) -> None:
        self._letter, self._mask = letter, mask
        self.position, self.time_ms, self.source = letter.position, letter.time_ms, letter.source
        self.contract_id, self.contract_version = letter.contract_id, letter.contract_version
        self.model, self.owner = letter.model, letter.owner
        self.action = "warned" if letter.warned else "blocked"
        self.complaints = [mask.complaint(complaint) for complaint in letter.complaints]
        self.labels = [mask.label(complaint) for complaint in self.complaints]

    @property
    def key(self) -> str | None:
        return self._undeclared(self._letter.key)

    @property
    def headers(self) -> list[tuple[str, str | None]]:
        return [(name, self._undeclared(value)) for name, value in self._letter.headers]

    @property
    def payload(self) -> Payload:
        letter, mask = self._letter, self._mask
        if letter.omitted or (letter.raw is None and not letter.has_record):
            return Payload(note="the gate left the payload out")
        if mask.conceals and mask.root is None:
            return Payload(note=_NEEDS_CONTRACT)
        try:
            record = letter.record()
        except ValueError:
            record = None
        if type(record) is dict:
            return Payload(mask.value(record, mask.root, "") if mask.conceals else record)
        if mask.conceals:
            return Payload(note=_NOT_A_RECORD)
        data = letter.raw
        if data is None:
            data = record.encode() if type(record) is str else orjson.dumps(record)
        whole = not letter.cut and len(data) <= _TEXT_LIMIT
        note = None if whole else f"only the start of {letter.size or len(data)} bytes"
        return Payload(text=_text(data[:_TEXT_LIMIT]), note=note)

    def heading(self) -> dict[str, Any]:
        """All but the record, as JSON."""
        return {
            "at": str(self.position),
            "contract_id": self.contract_id,
            "contract_version": self.contract_version,
            "model": self.model,
            "owner": self.owner,
            "action": self.action,
            "ts": utc_stamp(self.time_ms // 1000),
            "row": self._letter.row,
            "source": self.source and self.source._asdict(),
            "key": self.key,
            "headers": self.headers,
            "dropped": self._letter.dropped,
            "violations": [complaint._asdict() for complaint in self.complaints],
        }

    def as_json(self) -> dict[str, Any]:
        payload = self.payload
        return self.heading() | {"record": payload.record, "text": payload.text, "note": payload.note}

    @cached_property
    def searchable(self) -> str:
        payload, source = self.payload, self.source
        parts = [
            payload.text if payload.record is None else orjson.dumps(payload.record).decode(),
            self.key,
            source and f"{source.topic} {source.partition}:{source.offset}",
            *(value for _, value in self.headers),
            *(f"{complaint.rule} {complaint.message}" for complaint in self.complaints),
        ]
        return "\n".join(filter(None, parts)).casefold()

    def _undeclared(self, data: bytes | None) -> str | None:
        """A key or a header as text. It often copies a field, so it is hidden if any field is sensitive."""
        if data is None:
            return None
        return HIDDEN if self._mask.conceals else _text(data[:1024])


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


class Masker:
    """Hides what is sensitive in the given contracts, and what was when the letter was written."""

    _KEPT_MASKS = 1000

    def __init__(self, contracts: Iterable[Contract] = ()) -> None:
        self._roots: dict[tuple[str, str], list[Field]] = {}
        for contract in contracts:
            for name, model in contract.models.items():
                self._roots.setdefault((contract.id, name), []).append(model.root)
        self._suspect = any(root.holds_sensitive() for roots in self._roots.values() for root in roots)
        self._masks: dict[tuple[str, str, tuple[str, ...]], _Mask] = {}

    def show(self, letter: Letter) -> Shown:
        key = (letter.contract_id, letter.model, letter.sensitive)
        if (mask := self._masks.get(key)) is None:
            if len(self._masks) >= self._KEPT_MASKS:
                self._masks.clear()
            mask = self._masks[key] = _Mask(self._roots.get(key[:2], ()), letter.sensitive, self._suspect)
        return Shown(letter, mask)
