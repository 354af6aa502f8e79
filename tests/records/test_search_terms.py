"""Numbers in the viewer's search."""

import pytest

from offhook.records.search import Search, fold


@pytest.mark.parametrize(
    ("typed", "text", "found"),
    [
        ("1042 2026", "order 1042 in 2026", True),
        ("415 555 0100", "+1 (415) 555-0100", True),
        ("0123456789", "01.23.45.67.89", True),
        ("25 mg", "2.5 mg", False),
        ("4.5", "45", False),
        ("4.5", "It is 4.5.", True),
    ],
)
def test_numbers(typed, text, found):
    assert Search(typed).matches(fold(text), set()) == found
