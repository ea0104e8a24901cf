"""The suite's own handling of a target's schemas."""

import jsonschema
import pytest
from jsonschema_specifications import REGISTRY

from mcp_acceptance.judgment.schemas import UnusableSchema, find_foreign_patterns, find_schema_error, find_violation
from mcp_acceptance.model import limits

VALUES = [None, True, -1, "a#b", [], ["a", "a"], {"a": {"type": 1}}, {"type": "null"}]


@pytest.mark.parametrize("draft", ["2020-12", "2019-09", "draft-07", "draft-04"])
def test_a_schema_is_valid_exactly_where_the_published_metaschema_says_so(draft):
    addresses = sorted(address for address in REGISTRY if draft in address)
    keywords = sorted({keyword for address in addresses for keyword in REGISTRY.contents(address)["properties"]})
    dialect = jsonschema.validators.validator_for({"$schema": addresses[-1]})
    schemas = [{"$schema": addresses[-1], "not": {keyword: value}} for keyword in keywords for value in VALUES]
    published = dialect(dialect.META_SCHEMA)

    assert len(keywords) > 30 and draft in dialect.META_SCHEMA["$schema"]
    assert [schema for schema in schemas if (find_schema_error(schema) is None) != published.is_valid(schema)] == []


@pytest.mark.parametrize(
    "value", [{}, {"id": "a"}, {"x-a": 1}, {"x-a": "a"}, {"other": 1}, {"id": 1}, "text", [{"a": 1}] * 2, [1, True]]
)
def test_the_bounded_keywords_agree_with_the_librarys(value):
    schema = {
        "properties": {"id": {"type": "string"}},
        "patternProperties": {"^x-": {"type": "integer"}},
        "additionalProperties": False,
        "uniqueItems": True,
        "pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
    }

    assert (find_violation(schema, value) is None) == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("schema", "value", "is_valid"),
    [
        ({"pattern": r"^\d+$"}, "\u0661\u0662", False),
        ({"pattern": "^a$"}, "a\n", False),
        ({"pattern": r"^(?<digit>\d)\-\k<digit>$"}, "1-2", False),
        ({"pattern": r"^\p{L}+$"}, "\u00e9", True),
        ({"pattern": r"\Aa\Z"}, "a", True),
        ({"pattern": "((a{1000}){1000}){1000}"}, "a", False),
        ({"multipleOf": 0.01}, 19.99, True),
        ({"multipleOf": 0.01}, 19.995, False),
    ],
)
def test_patterns_are_ecma_262_and_numbers_are_decimal(schema, value, is_valid):
    assert (find_violation(schema, value) is None) == is_valid


FOREIGN = {"pattern": "(?P<letter>a)"}


@pytest.mark.parametrize(
    ("schema", "value", "is_valid"),
    [
        ({"not": FOREIGN}, "b", True),
        ({"oneOf": [FOREIGN, {"const": "b"}]}, "b", True),
        ({"if": FOREIGN, "then": False}, "b", True),
        ({"patternProperties": {"(?P<letter>a)": {"type": "null"}}, "additionalProperties": False}, {"b": 1}, True),
        ({"not": FOREIGN, "maxLength": 1}, "bb", False),
    ],
)
def test_foreign_pattern_is_reported_and_neither_causes_nor_hides_a_violation(schema, value, is_valid):
    assert find_foreign_patterns([("x", schema)]) == ["`(?P<letter>a)` in x"]
    assert (find_violation(schema, value) is None) == is_valid


@pytest.mark.parametrize(("value", "is_valid"), [({"x-a": 1}, True), ({"x-a": "a"}, False), ({"y": 1}, False)])
def test_pattern_properties_count_as_evaluated(value, is_valid):
    schema = {"allOf": [{"patternProperties": {r"^x-\p{L}": {"type": "integer"}}}], "unevaluatedProperties": False}

    assert (find_violation(schema, value) is None) == is_valid


def test_a_violation_does_not_quote_the_value():
    violation = find_violation({"properties": {"name": {"maxLength": 3}}}, {"name": "a customer"})

    assert violation == "$.name: does not satisfy maxLength: 3"


@pytest.mark.parametrize(
    "pattern", [r"^([a-z]+\.)+" * 20, r"^\d{4}-\d{2}[:-]" * 20, r"^(?:[)(]{4}){1,9000}$", r"^\p{L}+$"]
)
def test_a_long_pattern_of_an_ordinary_kind_is_applied(pattern):
    assert "does not satisfy pattern" in find_violation({"pattern": pattern}, "!")


def test_a_catastrophic_pattern_for_names_times_out(monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.01)

    with pytest.raises(UnusableSchema, match="within the limit"):
        find_violation({"additionalProperties": False, "patternProperties": {"^(a|aa)+$": True}}, {"a" * 60 + "!": 1})
    monkeypatch.undo()
    assert find_violation({"pattern": "^a"}, "a") is None


def test_references_that_multiply_time_out(monkeypatch):
    monkeypatch.setattr(limits, "VALIDATION_SECONDS", 0.05)
    levels = {str(level): {"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(18)}

    with pytest.raises(UnusableSchema, match="within the limit"):
        find_violation({"$ref": "#/$defs/0", "$defs": levels | {"18": True}}, {})


def test_a_reference_to_itself_times_out():
    with pytest.raises(UnusableSchema, match="within the limit"):
        find_violation({"$ref": "#"}, {})
