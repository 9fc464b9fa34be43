"""The one judge. The worker, the pipe, the file check and the library all get their verdicts here."""

from collections.abc import Sequence

from covenant_stream.contract.model import EVERY_MODEL, Contract
from covenant_stream.contract.wording import quoted
from covenant_stream.engine.batch import Batch, DecoderFor
from covenant_stream.engine.judgement import Judgement, Part
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.model_judge import ModelJudge
from covenant_stream.engine.payload_rows import Reader
from covenant_stream.engine.rows import Rows
from covenant_stream.engine.selection import Selection, cannot_select
from covenant_stream.engine.verdict import Outcome
from covenant_stream.errors import CovenantError

Input = Batch | Lines | Rows


class Judge:
    """Holds batches to a contract, in stages:

    read    bytes become values, or a decoder makes them
    select  each row goes to the model that its type names; if that finds fault, to the older versions too
    prove   an accelerator clears the rows that it is sure of
    check   the other rows' fields get the exact check, which alone words a violation
    relate  keys, headers, checks across fields and lateness are judged, however a row was cleared

    It owns the compiled models, and remembers no record. So the last stages are its caller's: refusing a
    batch or a record (`gate`), claiming unique keys (`unique.keys`), and taking the verdicts from the
    `Judgement`.
    """

    def __init__(
        self,
        contract: Contract,
        model: str | None = None,
        *,
        also_accept: Sequence[Contract] = (),
        decoder_for: DecoderFor = lambda _: None,
        fast_path: bool = True,
        lateness: bool = True,
    ) -> None:
        """`lateness=False` is for data that has no time of arrival."""
        self.contract, self.model_name = contract, contract.model_name(model)
        self.older = [each for each in also_accept if each.hash != contract.hash]
        names = [
            (contract, self.model_name),
            *((each, _model_in(each, contract, model)) for each in self.older),
        ]
        reader = Reader([each for version, name in names for each in version.enforced(name)], decoder_for)
        self._main, *self._older = (_Version(*each, reader, fast_path, lateness) for each in names)
        self.root = self._main.root
        """The fields by which a table is first read."""
        self.model_judges = [judge for each in (self._main, *self._older) for judge in each.judges.values()]

    def require_selectors(self, has_headers: bool, has_schemas: bool) -> None:
        """Refuses at once an input that could never say which model its records have."""
        for version in (self._main, *self._older):
            select = version.contract.select if version.selection else None
            if select and not {"field": True, "header": has_headers, "schema_name": has_schemas}[select.by]:
                raise cannot_select(version.contract)

    def judge(self, batch: Input) -> Outcome:
        """The verdicts of all rules but uniqueness."""
        return self.examine(batch).outcome()

    def examine(self, batch: Input) -> Judgement:
        """Raises `UnavailableError` if a decoder does."""
        rows, parts = self._main.examine(batch)
        for version in self._older:
            sunset_ms, origins = version.contract.sunset_ms, rows.origins
            faulted = sorted(part.indexes[index] for part in parts for index in part.violations)
            if faulted and sunset_ms is not None:
                arrivals = origins.arrivals() or [origins.now_ms] * rows.count
                faulted = [index for index in faulted if arrivals[index] < sunset_ms]
            if faulted:
                _, retried = version.examine(rows.subset(faulted, version.root), faulted)
                # Not knowing a record's type is no way to pass it.
                _keep_the_milder(parts, [part for part in retried if part.scope.model.name in version.judges])
        return Judgement(rows.origins, parts)


class _Version:
    """One accepted version of the contract, with a judge for each model that it enforces."""

    def __init__(
        self, contract: Contract, name: str, reader: Reader, fast_path: bool, lateness: bool
    ) -> None:
        self.contract, self._reader = contract, reader
        models = contract.enforced(name)
        self.judges = {
            model.name: ModelJudge(contract, model, reader, fast_path, lateness) for model in models
        }
        self.selection = Selection(contract) if contract.select and name == EVERY_MODEL else None
        self.root = self.selection.root if self.selection else models[0].root

    def examine(self, batch: Input, indexes: Sequence[int] | None = None) -> tuple[Rows, list[Part]]:
        """`indexes` are the rows' places in the whole batch, if they are only some of it."""
        if self.selection is None:
            part = next(iter(self.judges.values())).examine(batch, indexes)
            return part.rows, [part]
        rows = self._reader.read(batch, None)
        rows.drop_blanks()
        places = range(rows.count) if indexes is None else indexes

        def judged(judge: ModelJudge, chosen: list[int]) -> Part:
            return judge.examine(rows.subset(chosen, judge.scope.model.root), [places[at] for at in chosen])

        by_model, unknown, tombstones = self.selection.sort(rows)
        parts = [judged(self.judges[name], chosen) for name, chosen in by_model.items()]
        if unknown:
            strays = self._reader.read(rows.subset(list(unknown), self.root), None)
            parts.append(
                self.selection.refuse(strays, list(unknown.values()), [places[at] for at in unknown])
            )
        if tombstones:
            # A tombstone that does not say what it deletes goes on if any model takes it.
            first, *others = (judged(judge, tombstones) for judge in self.judges.values())
            parts.append(first)
            for other in others:
                _keep_the_milder(parts, [other])
        return rows, parts


def _keep_the_milder(parts: list[Part], retried: list[Part]) -> None:
    """Adds parts that judged some rows again. Each such row stays in the part that judged it more mildly."""
    owners = {part.indexes[index]: (part, index) for part in parts for index in part.violations}
    for challenger in retried:
        for index, place in enumerate(challenger.indexes):
            owner, at = owners.get(place, (None, 0))
            if owner and index not in challenger.ceded and challenger.severity(index) < owner.severity(at):
                owner.cede(at)
            else:
                challenger.cede(index)
    parts += retried


def _model_in(older: Contract, main: Contract, model: str | None) -> str:
    if older.id != main.id:
        raise CovenantError(
            f"--also-accept {older.source} is contract {quoted(older.id)}, not {quoted(main.id)}"
        )
    # A contract's only model may have been renamed.
    return older.model_name(model if model in older.models or len(older.models) > 1 else None)
