"""Judges a campaign from the three topics alone. It imports nothing of the worker's."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes
    value: bytes
    timestamp: int

    @property
    def content(self):
        return self.key, self.value, self.timestamp


def check(raw, valid, dead, exactly_once):
    """How many records went wrong in each way; empty if none did. Each topic is in offset order."""
    should_pass, should_block = _expected(raw)
    passed, blocked = defaultdict(list), defaultdict(list)
    for record in valid:
        passed[record.partition].append(record.content)
    for record in dead:
        letter = json.loads(record.value)
        source, rules = letter["source"], {violation["rule"] for violation in letter["violations"]}
        # Whether a bad event is also a repeat can depend on what a crash left behind, and changes nothing.
        rule = "min" if "min" in rules else "+".join(sorted(rules))
        blocked[source["partition"]].append((source["offset"], letter["raw"].encode(), rule))

    problems = Counter()
    for topic, wanted, found in (("validated", should_pass, passed), ("dead-letter", should_block, blocked)):
        for partition in wanted.keys() | found.keys():
            expected, firsts = wanted[partition], list(dict.fromkeys(found[partition]))
            problems[f"missing from the {topic} topic"] += len(set(expected) - set(firsts))
            problems[f"wrongly in the {topic} topic"] += len(set(firsts) - set(expected))
            if set(firsts) == set(expected):
                problems[f"out of order in the {topic} topic"] += sum(map(tuple.__ne__, firsts, expected))
            if exactly_once:
                problems[f"twice in the {topic} topic"] += len(found[partition]) - len(firsts)
    return +problems


def _expected(raw):
    """An event passes if its amount is not negative and no event with its id has passed."""
    should_pass, should_block, claimed = defaultdict(list), defaultdict(list), set()
    for record in raw:
        event = json.loads(record.value)
        rule = "min" if event["amount"] < 0 else "unique" if event["id"] in claimed else None
        if rule:
            should_block[record.partition].append((record.offset, record.value, rule))
        else:
            should_pass[record.partition].append(record.content)
            claimed.add(event["id"])
    return should_pass, should_block
