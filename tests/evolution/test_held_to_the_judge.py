"""If a diff reports nothing that producers feel, what passed the old contract passes the new."""

import copy
import json
import random
import re
from collections import Counter

from covenant_stream.contract.loading import lint_contract
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge
from covenant_stream.evolution.diff import term_changes
from covenant_stream.unique.keys import UniqueJudge

NOW_MS = 1_704_153_600_000  # 2024-01-02
STAMPS = ["2024-01-01T00:00:00Z", "2024-01-01T20:00:00+01:00", "2024-01-01T23:30:00Z"]
VALUES = {
    "string": ["", "a", "ab", "abc", "b@example.com", "urn:x"],
    "integer": [-1, 0, 1, 2, 3, 4, 6, 1.0],
    "float": [-1, 0, 0.5, 1.0, 2, 2.5, 4],
    "decimal": [0, 1, "1.5", 0.25, 12.5, "100", 2],
    "boolean": [True, False],
    "timestamp": STAMPS,
}
ANYTHING = [None, [], {}, *(value for values in VALUES.values() for value in values[:2])]
NUMBER = {key: [0, 1, 2, 4] for key in ("min", "max", "exclusive_min", "exclusive_max")} | {
    "multiple_of": [0.5, 1, 2, 3]
}
TERMS = {
    "string": {
        "min_length": [0, 1, 2],
        "max_length": [1, 2, 20],
        "pattern": ["a", "^a", "b"],
        "format": ["email", "uri"],
        "allowed": [["a"], ["a", "ab"], ["ab", "abc"]],
    },
    "integer": NUMBER | {"whole_floats": [True], "allowed": [[1], [1, 2], [2, 4]]},
    "float": NUMBER | {"allowed": [[1], [1, 2], [2, 2.5]]},
    "decimal": NUMBER | {"precision": [2, 3], "scale": [0, 1, 2]},
    "timestamp": {"min": STAMPS, "exclusive_max": STAMPS},
    "array": {"min_items": [1, 2], "max_items": [1, 2], "unique_items": [True]},
    "object": {"strict": [True, False]},
}
FLAGS = {key: [True] for key in ("required", "nullable", "unique")} | {"on_violation": ["warn", "block"]}
FLAGS["unique"] = [True, "shared"]
TAGS = ["x", "y", "z", "w"]
OUTER = [
    {"type": kind} | terms
    for kind in ("string", "integer")
    for terms in ({}, {"required": True}, {"same_as": "a"})
]
OUTER_VALUES = [None, b"1", b"2", b"a"]
MODEL_TERMS = {
    "strict": [True],
    "unique_together": [[["a"]], [["a", "t"]]],
    "checks": [
        [{"name": "x", "expr": f"!has(this.a) || {expr}"} | action]
        for expr in ("this.a % 2 == 0", "this.a != 'a'", "key != '1'", "headers['h'] != '1'")
        for action in ({}, {"on_violation": "warn"})
    ],
    "key": OUTER,
    "headers": [{"h": each} for each in OUTER],
    "tombstones": ["block"],
    "sla": [{"late_data_window": window} for window in ("1h", "6h")],
}
POLICY_TERMS = {"on_violation": ["warn"], "unique_window": [{"duration": "2s"}, {"duration": "10s"}]}
POLICY_TERMS["on_unknown_model"] = ["block", "warn", "pass"]
NAMES = "abcd"


def edit_term(chance, target, terms):
    key = chance.choice([*terms, *(key for key in target if key in terms)] or [None])
    if key in target and chance.random() < 0.5:
        del target[key]
    elif key:
        target[key] = chance.choice(terms[key])


def some_field(chance, depth, kinds=(*VALUES, "integer", "object", "object", "array", "map", "any")):
    field = {"type": chance.choice(kinds if depth < 3 else list(VALUES))}
    for _ in range(chance.randrange(3)):
        edit_term(chance, field, TERMS.get(field["type"], {}))
    if field["type"] == "object":
        field["fields"] = {name: some_field(chance, depth + 1) for name in chance.sample(NAMES, 2)}
    elif key := {"array": "items", "map": "values"}.get(field["type"]):
        field[key] = some_field(chance, depth + 1)
    elif field["type"] == "any" and chance.random() < 0.5:
        field |= {"select": "kind", "one_of": [some_variant(chance, tag) for tag in TAGS[:2]]}
    elif field["type"] == "any" and chance.random() < 0.8:
        field["one_of"] = [
            some_field(chance, 2, [kind]) for kind in chance.sample(["string", "integer", "object"], 2)
        ]
    return field


def some_variant(chance, tag):
    return some_field(chance, 2, ["object"]) | {"when": [tag]}


def retag(chance, entries, target):
    """Gives a model or an entry of a union one more tag, which another may lose, or takes one away."""
    tag = chance.choice(TAGS)
    had = tag in target["when"]
    for each in entries:
        each["when"] = [other for other in each["when"] if other != tag]
    target["when"] += [] if had else [tag]


def mutate_selection(chance, document):
    models, roll = document["models"], chance.random()
    if roll < 0.5:
        retag(chance, models.values(), chance.choice(list(models.values())))
    elif roll < 0.9:
        if models.pop("n", None) is None:
            models["n"] = copy.deepcopy(models["m"]) | {"when": [chance.choice(TAGS)]}
    else:
        document["select"] = chance.choice([{"field": "type"}, {"header": "type"}])


def definitions(field):
    yield field
    inner = [
        *field.get("fields", {}).values(),
        *field.get("one_of", ()),
        field.get("items"),
        field.get("values"),
    ]
    for below in filter(None, inner):
        yield from definitions(below)


def mutate(chance, document):
    if "select" in document and chance.random() < 0.2:
        mutate_selection(chance, document)
        return
    model = chance.choice(list(document["models"].values()))
    field, roll = chance.choice(list(definitions(model))), chance.random()
    if roll < 0.25 and "fields" in field:
        name = chance.choice(NAMES)
        if field["fields"].pop(name, None) is None:
            field["fields"][name] = some_field(chance, 2)
    elif field is model:
        edit_term(
            chance,
            *chance.choice([(model, MODEL_TERMS), (model, MODEL_TERMS), (document["policy"], POLICY_TERMS)]),
        )
    elif roll < 0.35 and field["type"] in VALUES:
        field["type"] = "float" if field["type"] == "integer" else chance.choice(list(VALUES))
    elif roll < 0.35:
        field.pop(chance.choice(["items", "values", "one_of"]), None)
    elif roll < 0.6 and "select" in field and "one_of" in field:
        retag(chance, field["one_of"], chance.choice(field["one_of"]))
    elif roll < 0.85 and "select" in field and "one_of" in field:
        field["one_of"].append(some_variant(chance, chance.choice(TAGS)))
    elif roll < 0.6 and "one_of" in field:
        field["one_of"] = [*field["one_of"][chance.randrange(2) :], {"type": "boolean"}]
    else:
        edit_term(chance, field, FLAGS if roll > 0.75 else TERMS.get(field["type"], FLAGS))


def load(document):
    return lint_contract(json.dumps(document), "generated")[0]


def mutated(chance, document, times):
    for _ in range(times):
        candidate = copy.deepcopy(document)
        mutate(chance, candidate)
        if load(candidate):
            document = candidate
    return document


def some_value(chance, field):
    if field is None or chance.random() < 0.03 or (field.get("nullable") and chance.random() < 0.2):
        return chance.choice([None, chance.choice(ANYTHING)])
    if "fields" in field:
        present = [
            name for name in (*NAMES, "t") if chance.random() < (0.6 if name in field["fields"] else 0.08)
        ]
        present += [name for name, below in field["fields"].items() if below.get("required")]
        return {name: some_value(chance, field["fields"].get(name)) for name in present}
    if field["type"] == "array":
        return [some_value(chance, field.get("items")) for _ in range(chance.randrange(4))]
    if field["type"] == "map":
        return {"k": some_value(chance, field.get("values"))}
    if "one_of" in field:
        value = some_value(chance, variant := chance.choice(field["one_of"]))
        return (
            value | {"kind": chance.choice(variant["when"])}
            if "when" in variant and type(value) is dict
            else value
        )
    return chance.choice(field.get("allowed") or VALUES.get(field["type"], ANYTHING))


def some_record(chance, document):
    """A value, a key and headers."""
    model = chance.choice(list(document["models"].values()))
    value = some_value(chance, model)
    headers = [("h", each) for each in chance.sample(OUTER_VALUES, 1) if each]
    if "select" in document and type(value) is dict:
        value["type"] = chance.choice(model["when"] * 8 + TAGS)
        headers.append(("type", value["type"].encode()))
    return None if value is None else json.dumps(value).encode(), chance.choice(OUTER_VALUES), headers


def verdicts(contract, records):
    """The records arrive a second apart."""
    origins = Origins(
        range(len(records)), NOW_MS, None, [NOW_MS - 1000 * back for back in range(len(records), 0, -1)]
    )
    judge = UniqueJudge(Judge(contract, fast_path=False))
    values, keys, headers = ([record[part] for record in records] for part in range(3))
    return judge.judge(Batch(values, origins, headers=headers, keys=keys)).verdicts


def is_listed_exception(violation, changes):
    label = re.sub(r"\[\d+\]", "[]", violation.field).replace(".k", ".*")
    said = (
        "is strict, so records that still" if violation.rule == "unexpected_field" else "was open, so records"
    )
    return any(
        said in change.message and re.match(re.escape(change.site.label) + r"($|[.\[])", label)
        for change in changes
    )


NEW_TERMS = (
    "event type added",
    "model added",
    "one_of gained kind",
    "on_unknown_model",
    "tombstones",
    ".key",
    ".headers",
)


def compare(chance, written, old, new, seen):
    changes = term_changes(old, new)
    if old == new or any(change.impact != "consumers" for change in changes):
        return
    records = [some_record(chance, written) for _ in range(50)]
    # With a record gone, a later one may repeat a key that is still inside the window.
    while failing := {verdict.index for verdict in verdicts(old, records)}:
        records = [record for index, record in enumerate(records) if index not in failing]
    seen.update(pairs=1, records=len(records))
    if records:
        seen.update(
            term for term in NEW_TERMS for change in changes if term in f"{change.path} {change.message}"
        )
    for verdict in verdicts(new, records):
        seen.update(exceptions=1)
        for violation in verdict.violations:
            assert is_listed_exception(violation, changes), (
                old.text,
                new.text,
                records[verdict.index],
                changes,
            )


def test_what_passed_still_passes():
    chance, seen = random.Random(0), Counter()
    for _ in range(180):
        fields = {name: some_field(chance, 0) for name in "abc"} | {"t": {"type": "timestamp"}}
        model = {"fields": fields, "event_time": "t"}
        base = {"covenant": 1, "id": "c", "version": "1.0.0", "models": {"m": model}, "policy": {}}
        if chance.random() < 0.5:
            base["select"], model["when"] = {"field": "type"}, ["x"]
            fields |= {"type": {"type": "string"}, "c": some_field(chance, 0, ["any"])}
        if not load(base):
            continue
        base = mutated(chance, base, 6)
        for _ in range(6):
            sides = base, mutated(chance, base, chance.choice([1, 1, 2, 3]))
            versions = [load(side) for side in sides]
            for old in (0, 1):
                compare(chance, sides[old], versions[old], versions[1 - old], seen)
    assert seen["pairs"] > 300 and seen["records"] > 3000 and seen["exceptions"] > 15, seen
    assert all(seen[term] for term in NEW_TERMS), seen
