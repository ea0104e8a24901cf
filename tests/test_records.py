"""How ids are compared, and found in rows."""

import pytest

from mcp_acceptance.drivers.effects.counting import find_row_id
from mcp_acceptance.drivers.id_space import are_ids_random, is_later_id
from mcp_acceptance.drivers.records import Record, get_id_distance


@pytest.mark.parametrize(
    ("record_id", "row", "expected_column"),
    [
        (1, {"id": 1, "title": "mcpaown"}, "id"),
        (1, {"id": 41, "title": "A public note", "priority": 1}, None),
        (1, 1, ""),
        (1, {"url": "/issues/1"}, ""),
        (1, 11, None),
        (1, "v1", None),
        ("dsp_81f3a9", {"dispute": "dsp_81f3a9"}, "dispute"),
        (None, {"id": None}, None),
    ],
)
def test_a_short_id_is_found_only_in_an_id_column(record_id, row, expected_column):
    assert find_row_id(row, Record(None, {}, "", id=record_id)) == expected_column


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [(7, 9, 2), ("45/2027", "47/2027", 2), ("T-099", "T-100", 1), ("A-1", "B-2", None), ("1-4", "2-5", None)],
)
def test_the_distance_is_that_of_the_one_number_that_differs(first, second, distance):
    assert get_id_distance(first, second) == distance


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (9, 10, True),
        ("a09f", "a0a0", True),
        ("ff", "100", True),
        ("ACME-400", "GLOBEX-7", False),
        ("GLOBEX-7", "ACME-400", True),
        ("aZ", "ab", False),
        ("ab", "aZ", False),
    ],
)
def test_an_id_is_later_only_if_it_is_so_in_every_base(earlier, later, expected):
    assert is_later_id(earlier, later) is expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("dsp_81f3a9c2d7", "dsp_0be4571a3c", True), ("f-record-of-acme", "10-record-of-acme", False), (7, 900, False)],
)
def test_a_sequence_is_not_taken_for_random_ids(first, second, expected):
    assert are_ids_random(first, second) is expected
