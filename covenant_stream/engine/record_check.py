"""The check stage: the exact check of one record's fields."""

from collections.abc import Sequence

from covenant_stream.contract.model import BLOCK, Model, Policy
from covenant_stream.engine.compiler import compile_fields
from covenant_stream.engine.places import Place
from covenant_stream.engine.rows import Rows
from covenant_stream.engine.verdict import Violation
from covenant_stream.engine.workload import Workload


class RecordCheck:
    """`check` gives the violations of a JSON value (see `natives`), in the contract's order."""

    def __init__(self, model: Model, policy: Policy) -> None:
        root = Place(
            blocks=policy.on_violation == BLOCK, conceals=bool(model.sensitive), tolerated=model.tolerated
        )
        self.check, self.source, self.places = compile_fields(model.root, root)
        self.places[()] = root

    def check_rows(
        self, rows: Rows, indexes: Sequence[int], workload: Workload
    ) -> dict[int, list[Violation]]:
        check, violations, listed, room = self.check, {}, 0, workload.room
        for index, record in rows.read(indexes):
            if found := check(record):
                violations[index] = found
                if (listed := listed + len(found)) > room:
                    workload.spend(listed, index)
        workload.spend(listed, rows.count)
        withheld = rows.decoded.withheld
        for index in withheld.keys() & violations.keys():
            found, names = violations.pop(index), withheld[index]
            if found := [
                each for each in found if each.rule != "required_missing" or each.field not in names
            ]:
                violations[index] = found
        return violations
