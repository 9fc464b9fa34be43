"""The one judge. The worker, the pipe, the file check and the library all get their verdicts here."""

from collections.abc import Sequence
from itertools import filterfalse

from covenant_stream.contract.concealing import concealing
from covenant_stream.contract.model import EVERY_MODEL, Contract
from covenant_stream.contract.wording import quoted
from covenant_stream.engine.batch import Batch, DecoderFor, Origins, picked
from covenant_stream.engine.fast.outdated import Outdated
from covenant_stream.engine.judgement import Judgement, Part
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.model_judge import ModelJudge
from covenant_stream.engine.payload_rows import JsonRows, Reader
from covenant_stream.engine.rows import Rows
from covenant_stream.engine.selection import Selection, Sorted, cannot_select
from covenant_stream.engine.verdict import Outcome
from covenant_stream.engine.workload import Workload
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
            *((concealing(each, contract), _model_in(each, contract, model)) for each in self.older),
        ]
        reader = Reader([each for version, name in names for each in version.enforced(name)], decoder_for)
        self._main, *self._older = (_Version(*each, reader, fast_path, lateness) for each in names)
        self.root = self._main.root
        """The fields by which a table is first read."""
        self.model_judges = [judge for each in (self._main, *self._older) for judge in each.judges.values()]
        self._reader, self._expects_older = reader, False
        one_model_each = not any(each.selection for each in (self._main, *self._older))
        self._outdated = (
            Outdated(self.root, [each.root for each in self._older])
            if fast_path and self._older and one_model_each
            else None
        )

    def require_selectors(self, has_headers: bool, has_schemas: bool) -> None:
        """Refuses at once an input that could never say which model its records have."""
        for version in (self._main, *self._older):
            select = version.contract.select if version.selection else None
            if select and not {"field": True, "header": has_headers, "schema_name": has_schemas}[select.by]:
                raise cannot_select(version.contract)

    def judge(self, batch: Input, divisible: bool = False) -> Outcome:
        """The verdicts of all rules but uniqueness."""
        return self.examine(batch, divisible).outcome()

    def examine(self, batch: Input, divisible: bool = False) -> Judgement:
        """Raises `UnavailableError` if a decoder does.

        A caller that can offer fewer records at a time says `divisible`, and may get a `HeavyBatchError`.
        """
        workload = Workload(len(batch.origins.offsets) if divisible else 0)
        cleared: list[Part] = []
        outdated = self._outdated if self._expects_older else None
        if outdated:
            batch = self._reader.read(batch, self._main.model)
        if outdated and isinstance(batch, JsonRows):
            batch.drop_blanks()
            cleared, rest = self._clear_outdated(batch, outdated.among(batch.batch.payloads), workload)
            rows: Rows = batch
            _, parts = self._main.examine(batch.subset(rest, self.root) if cleared else batch, rest, workload)
        else:
            rows, parts = self._main.examine(batch, None, workload)
        for version in self._older:
            faulted = sorted(part.indexes[index] for part in parts for index in part.violations)
            if faulted := version.before_sunset(rows.origins, faulted):
                _, retried = version.examine(rows.subset(faulted, version.root), faulted, workload)
                # Not knowing a record's type is no way to pass it.
                _keep_the_milder(parts, [part for part in retried if part.scope.model.name in version.judges])
        parts += cleared
        # Looking for older records is wasted on a stream that has moved on.
        self._expects_older = any(
            part.scope.contract is not self.contract and part.rows.count > len(part.ceded) for part in parts
        )
        # Claims cannot be taken back, so nothing may interrupt the later stages.
        workload.lift()
        return Judgement(rows.origins, parts)

    def _clear_outdated(
        self, rows: JsonRows, outdated: list[int], workload: Workload
    ) -> tuple[list[Part], list[int]]:
        """Tries the older versions first on rows that this one is sure to fault.

        Gives the parts that found some of them clean, and all the other rows.
        """
        parts: list[Part] = []
        clean: set[int] = set()
        for version in self._older:
            if tried := version.before_sunset(
                rows.origins, [at for at in outdated if at not in clean] if clean else outdated
            ):
                _, (part,) = version.examine(rows.subset(tried, version.root), tried, workload)
                for at in list(part.violations):
                    part.cede(at)
                clean.update({*tried}.difference(picked(tried, list(part.ceded))) if part.ceded else tried)
                parts.append(part)
        if clean:
            # Promises are measured on the rows of the newest model, whichever version passed them.
            indexes = sorted(clean)
            own = parts[0].rows if parts[0].indexes == indexes else rows.subset(indexes, self.root)
            scope = self.model_judges[0].scope
            parts.append(Part(scope, own, indexes, {}, ceded=set(range(len(indexes)))))
        return parts, list(filterfalse(clean.__contains__, range(rows.count)))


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
        self.selection = Selection(contract, fast_path) if contract.select and name == EVERY_MODEL else None
        self.model = models[0]
        """The only one, if there is no `selection`."""
        self.root = self.selection.root if self.selection else self.model.root

    def before_sunset(self, origins: Origins, indexes: list[int]) -> list[int]:
        if not indexes or (sunset_ms := self.contract.sunset_ms) is None:
            return indexes
        arrivals = origins.arrivals() or [origins.now_ms] * len(origins.offsets)
        return [index for index in indexes if arrivals[index] < sunset_ms]

    def examine(
        self, batch: Input, indexes: Sequence[int] | None, workload: Workload
    ) -> tuple[Rows, list[Part]]:
        """`indexes` are the rows' places in the whole batch, if they are only some of it."""
        if self.selection is None:
            part = self.judges[self.model.name].examine(batch, indexes, workload)
            return part.rows, [part]
        rows = self._reader.read(batch, self.selection.reading)
        rows.drop_blanks()
        if glanced := self.selection.sort_at_a_glance(rows):
            parts = self._examine_sorted(rows, glanced, indexes, workload)
            # An unreadable row belongs to no model, whatever it seemed to say.
            if not any(
                isinstance(part.rows, JsonRows) and any(map(part.rows.is_unreadable, part.violations))
                for part in parts[: len(glanced[0])]
            ):
                return rows, parts
        return rows, self._examine_sorted(rows, self.selection.sort(rows), indexes, workload)

    def _examine_sorted(
        self, rows: Rows, groups: Sorted, indexes: Sequence[int] | None, workload: Workload
    ) -> list[Part]:
        assert self.selection is not None
        places = range(rows.count) if indexes is None else indexes

        def judged(judge: ModelJudge, chosen: list[int]) -> Part:
            own = rows.subset(chosen, judge.scope.model.root)
            return judge.examine(own, chosen if indexes is None else picked(indexes, chosen), workload)

        by_model, unknown, tombstones = groups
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
        return parts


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
