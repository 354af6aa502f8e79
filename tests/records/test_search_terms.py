"""Numbers in the viewer's search."""

import pytest

from offhook.records.search import Search, fold


@pytest.mark.parametrize(
    ("typed", "text", "found"),
    [
        ("1042 2026", "order 1042 in 2026", True),
        ("415 555 0100", "+1 (415) 555-0100", True),
        ("0123456789", "01.23.45.67.89", True),
        ("07700 900123", "from=+447700900123", True),
        ("0044 7700 900123", "from=+447700900123", True),
        ("011 44 7700 900123", "from=+447700900123", True),
        ("+44 (0)7700 900123", "from=+447700900123", True),
        ("+447700900123", "It is 07700 900123.", True),
        ("+447700900123", "It is +44 (0)7700 900123.", True),
        ("0113 496 0000", "from=+441134960000", True),
        ("+1 415 555 0100", "It is (415) 555-0100.", True),
        ("+353 85 123 4567", "It is 085 123 4567.", True),
        ("+33 7700 900123", "from=+447700900123", False),
        ("07700 900124", "from=+447700900123", False),
        ("007", "order 7", False),
        ("12345678", "order 2345678", False),
        ("25 mg", "2.5 mg", False),
        ("4.5", "45", False),
        ("4.5", "It is 4.5.", True),
    ],
)
def test_numbers(typed, text, found):
    assert Search(typed).matches(fold(text), set()) == found


def test_the_excerpt_has_the_number_as_the_record_writes_it():
    text = "call_a\nfrom=+447700900123"
    assert Search("07700 900123").excerpt(text, fold(text)) == "from=+447700900123"
