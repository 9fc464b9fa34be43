"""Tells which contract a Kafka topic has, by its name."""

import re
from collections.abc import Iterable

from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import quoted
from covenant_stream.errors import CovenantError

_ROLE = re.compile(r"[._-](?:raw|valid|validated|dlq|dead)$")


class TopicPattern:
    """An expression for whole topic names. A group called `contract` picks out the contract's name."""

    def __init__(self, pattern: str) -> None:
        try:
            self._expression = re.compile(pattern)
        except re.error as error:
            raise CovenantError(
                f"{quoted(pattern)} is not a regular expression such as '.*': {error}"
            ) from error

    def contracts_of(self, topics: Iterable[str], contracts: Iterable[Contract]) -> dict[str, str | None]:
        """Each topic that matches, with the id of the contract that it, less its role, is named after."""
        contracts = list(contracts)
        ids = {model: contract.id for contract in contracts for model in contract.models}
        ids |= {contract.id: contract.id for contract in contracts}
        found = {}
        for topic in sorted(topics):
            if match := self._expression.fullmatch(topic):
                name = match.groupdict().get("contract") or topic
                found[topic] = ids.get(name) or ids.get(_ROLE.sub("", name))
        return found
