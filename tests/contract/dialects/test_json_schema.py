import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from covenant_stream.contract.loading import lint_contract, parse_contract
from tests.support.dialects import errors, load, passing, violations

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def wrapped(schema, **top):
    return json.dumps({"type": "object", "properties": {"f": schema}, "required": ["f"], **top}, indent=1)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, [1, 1.0, 1e30], [1.5, "1", None]),
        ({"minimum": 3}, [3, "a", None, [], {}], [2.5]),
        ({"type": ["string", "null"], "format": "date"}, ["2024-02-29", None], ["2023-02-29", 1]),
        ({"type": "string", "format": "date-time"}, ["2024-01-01T00:00:00Z"], ["2024-01-01 00:00:00Z"]),
        ({"type": "string", "format": "our-own", "x-team": "a"}, ["a"], [1]),
        ({"anyOf": [{"type": "string", "minLength": 2}, {"type": "null"}]}, ["ab", None], ["a", 1]),
        (
            {"oneOf": [{"const": "a", "title": "A"}, {"enum": ["b", "c"]}, {"const": "c"}]},
            ["a", "b"],
            ["c", "d"],
        ),
        (
            {"allOf": [{"multipleOf": 0.4}, {"multipleOf": 0.6}], "not": {"type": "null"}},
            [1.2],
            [0.4, 0.6, None],
        ),
        (
            {"properties": {"a": {"type": "object"}}, "additionalProperties": False},
            [{"a": {"b": 1}}],
            [{"b": 1}],
        ),
        ({"properties": {"a": False}, "additionalProperties": False}, [{}], [{"a": 1}]),
        (
            {"required": ["a b"], "additionalProperties": {"type": "string"}},
            [{"a b": ""}, 1],
            [{}, {"a b": 1}],
        ),
    ],
)
def test_verdicts(schema, good, bad):
    verdicts = passing(load(wrapped(schema)), [{"f": value} for value in good + bad])
    assert verdicts == [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize("name", ["in", "a.b", 'a"\\', "é", "size"])
def test_a_map_needs_its_required_key_under_any_name(name):
    inner = {"required": [name], "additionalProperties": {"type": "string"}}
    contract = load(json.dumps({"properties": {name: {"properties": {name: inner}}}}))
    records = [{}, {name: None}, {name: {}}, {name: {name: {name: ""}}}, {name: {name: {"other": ""}}}]
    assert passing(contract, records) == [True, True, True, True, False]


def test_a_discriminated_union_is_not_taken_for_one_branch():
    branches = [{"type": "object", "properties": {"kind": {"const": kind}}} for kind in "ab"]
    contract = load(wrapped({"oneOf": branches}), allow_unenforced=True)
    assert [term.path for term in contract.unenforced] == ["properties.f.oneOf"]
    assert passing(contract, [{"f": {"kind": "b"}}, {"f": 1}]) == [True, False]


def test_an_unenforced_term_changes_with_what_it_refers_to():
    def terms(least):
        definitions = {"a": {"$ref": "#/$defs/b"}, "b": {"minimum": least}}
        text = wrapped({"if": {"$ref": "#/$defs/a"}, "then": {"maximum": 9}}, **{"$defs": definitions})
        return {term.path: term.term for term in load(text, allow_unenforced=True).unenforced}

    assert terms(1)["properties.f.if"] != terms(2)["properties.f.if"]
    assert terms(1)["properties.f.then"] == terms(2)["properties.f.then"]


def test_a_listed_number_must_be_finite():
    assert [error.path for error in errors("properties: {f: {enum: [.nan], const: 1}}")] == [
        "properties.f.enum"
    ]


def test_draft_4_has_boolean_exclusive_bounds():
    contract = load(wrapped({"minimum": 1, "exclusiveMinimum": True}, **{"$schema": DRAFT_4}))
    assert violations(contract, [{"f": 1}, {"f": 1.5}]) == [[("f", "exclusive_min")], []]


@pytest.mark.parametrize(("draft", "passes"), [({"$schema": DRAFT_7}, True), ({}, False)])
def test_the_siblings_of_a_ref_count_from_2019_on(draft, passes):
    text = wrapped({"$ref": "#/definitions/n", "maximum": 1}, definitions={"n": {"type": "number"}}, **draft)
    assert passing(load(text), [{"f": 2}, {"f": "a"}]) == [passes, False]


@pytest.mark.parametrize(
    "reference",
    [
        "#/$defs/a~1b%20c",
        "#flag",
        "https://example.com/s/order.json#flag",
        "inner.json",
        "#/$defs/list/anyOf/0",
    ],
)
def test_local_references(reference):
    definitions = {
        "a/b c": {"$anchor": "flag", "type": "boolean"},
        "list": {"anyOf": [{"type": "boolean"}]},
        "x": {"type": "string"},
        "inner": {"$id": "inner.json", "$ref": "#/$defs/x", "$defs": {"x": {"type": "boolean"}}},
    }
    text = wrapped({"$ref": reference}, **{"$id": "https://example.com/s/order.json", "$defs": definitions})
    assert passing(load(text), [{"f": True}, {"f": "a"}]) == [True, False]


@pytest.mark.parametrize(
    ("schema", "key"),
    [
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#"}, "$ref"),
        ({"items": {"$ref": "#/properties/f"}}, "items.$ref"),
        ({"pattern": "(?=a)"}, "pattern"),
        ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "allOf[1].pattern"),
        ({"format": "iri"}, "format"),
        ({"if": {"minimum": 1}, "contains": {}}, "contains"),
        ({"not": {"const": 1}}, "not"),
        ({"items": [{"type": "string"}]}, "items"),
        ({"maxProperties": 0}, "maxProperties"),
        ({"enum": [[1]]}, "enum"),
        ({"properties": {"a": {}}, "additionalProperties": {"type": "string"}}, "additionalProperties"),
    ],
)
def test_what_cannot_be_enforced_is_named(schema, key):
    text = wrapped(schema)
    (finding,) = errors(text)
    assert (finding.path, finding.malformed) == (f"properties.f.{key}", True)
    assert key.rpartition(".")[2] in text.splitlines()[finding.line - 1]
    assert [term.path for term in load(text, allow_unenforced=True).unenforced] == [finding.path]


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        ({"type": "text"}, "properties.f.type"),
        ({"$ref": "#/nowhere"}, "properties.f.$ref"),
        ({"minLength": -1}, "properties.f.minLength"),
        (
            {"allOf": [{"multipleOf": 10**200}, {"multipleOf": 10**200 + 1}]},
            "properties.f.allOf[1].multipleOf",
        ),
        ({"required": True}, "properties.f.required"),
        ({"$ref": "#/$defs/crossed"}, "$defs.crossed.minimum"),
    ],
)
def test_a_faulty_schema_is_an_error_at_its_own_path(schema, path):
    text = wrapped(schema, **{"$defs": {"crossed": {"minimum": 2, "maximum": 1}}})
    contract, findings = lint_contract(text, "s.json", allow_unenforced=True)
    assert contract is None
    assert [finding.path for finding in findings if finding.level == "error"] == [path]


@pytest.mark.parametrize(
    ("levels", "step"),
    [
        (20, lambda ref: {"properties": dict.fromkeys("abcdefgh", ref)}),
        (20, lambda ref: {"allOf": [ref] * 8}),
        (20, lambda ref: {"anyOf": [ref] * 8}),
        (2000, lambda ref: ref),
    ],
)
def test_expansion_bombs_are_refused_even_if_unenforced_terms_are_allowed(levels, step):
    definitions = {f"d{level}": step({"$ref": f"#/$defs/d{level + 1}"}) for level in range(levels)}
    text = wrapped(
        {"$ref": "#/$defs/d0"}, **{"$defs": definitions | {f"d{levels}": {"enum": list(range(50))}}}
    )
    contract, (finding,) = lint_contract(text, "s.json", allow_unenforced=True)
    assert contract is None
    assert "with each `$ref` expanded" in finding.message


@pytest.mark.parametrize(
    ("top", "identity"),
    [
        ({"$id": "/shop/order/1.2.0"}, ("shop/order", "1.2.0")),
        ({"$id": "https://example.com/order.schema.json", "version": 3}, ("example.com/order", "3.0.0")),
        ({"title": "Order", "description": {"en": "An order"}, "version": "draft"}, ("Order", "0.0.0")),
        ({}, ("orders", "0.0.0")),
    ],
)
def test_id_and_version(top, identity):
    contract = parse_contract(wrapped({}, **top), "schemas/orders.schema.json")
    assert (contract.id, contract.version) == identity


SCALARS = [None, True, False, 0, 1, 2.0, 1.5, 6, "", "a", "ab", "b"]
VALUES = [
    *SCALARS,
    *([value] for value in (None, 1, 1.5, "a", [], {})),
    *({key: value} for key in "abc" for value in (None, 1, "a", {}, {"c": 1})),
    *([], [1, 1.0], {}, {"a": 1, "b": "a"}),
]
TYPES = ["string", "number", "integer", "boolean", "object", "array", "null"]
LEAVES = st.sampled_from(
    [
        *({"type": [first, second]} for first in TYPES for second in TYPES if first < second),
        *({"type": name} for name in TYPES),
        *({"enum": SCALARS[start::3]} for start in range(3)),
        *({"const": 1}, {"const": "a"}, {"minimum": 1}, {"exclusiveMaximum": 2}, {"multipleOf": 1.5}),
        *({"multipleOf": 2}, {"minLength": 1}, {"maxLength": 1}, {"pattern": "^a"}, {"minItems": 1}),
        *({"uniqueItems": True}, {"required": ["a"]}, {"additionalProperties": False}, {"items": False}, {}),
    ]
)


def _around(inner):
    part = st.one_of(
        LEAVES,
        st.dictionaries(st.sampled_from(["items", "additionalProperties", "not"]), inner, max_size=1),
        st.fixed_dictionaries({"properties": st.dictionaries(st.sampled_from("ab"), inner, min_size=1)}),
        st.dictionaries(
            st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=3), max_size=1
        ),
    )
    return st.builds(lambda first, second, third: first | second | third, part, part, LEAVES)


@settings(max_examples=150)
@given(_around(LEAVES | _around(LEAVES)))
def test_a_full_translation_agrees_with_a_validator_and_a_partial_one_blocks_nothing_valid(schema):
    contract, _ = lint_contract(wrapped(schema), "s.json", allow_unenforced=True)
    if contract is None:
        assert all(
            "no value could pass" in error.message or "enforced" in error.message
            for error in errors(wrapped(schema))
        )
        return
    expected = list(map(Draft202012Validator(schema).is_valid, VALUES))
    for value, ours, theirs in zip(
        VALUES, passing(contract, [{"f": v} for v in VALUES]), expected, strict=True
    ):
        assert ours == theirs or (ours and contract.unenforced), value
