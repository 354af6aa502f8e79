"""A caller's correction to a string of digits or letters: "no, the last four are 1234"."""

import re
from collections.abc import Callable

from offhook.agents.capture.numerals import with_numerals

_IS = (
    r"(?: (?:digits?|numbers?|letters?|ones?))?"
    r"(?:'s| is| are| was| were| should be)(?: an?(?= \w))? "
)
_PLACE = re.compile(
    rf"\b(last|first|second|third|\w+th|\d+(?:st|nd|rd))(?: (\w+))??{_IS}(.+)", re.I
)
_EDGE = re.compile(
    r"\b(?:(ends?|ending)|starts?|begins?|area code) (?:in|with|is) (?:an? (?=\w))?(.+)", re.I
)
_SWAPS = (
    re.compile(r"(?P<new>.+?),? (?:not|instead of) (?:an? (?=\w))?(?P<old>.+)", re.I),
    re.compile(r"\bnot (?:an? (?=\w))?(?P<old>.+?)(?:,? but|[,.] it's|,) (?P<new>.+)", re.I),
    re.compile(r"\bthe (?P<old>\w+) (?:is|should be) (?P<new>(?:an? )?\w+)\W*$", re.I),
)


def edited(value: str, said: str, symbols: Callable[[str], str]) -> str | None:
    """`symbols` reads the digits or letters in a piece of text."""
    if place := _PLACE.search(said):
        where, count = with_numerals(place[1]), with_numerals(place[2] or "")
        new = symbols(re.split(r"\bnot\b", place[3])[0])
        if not new or (count.isdecimal() and int(count) != len(new)):
            return None
        start = len(value) - len(new) if where == "last" else int(re.sub(r"\D", "", where) or 0) - 1
        return _put(value, start, new)
    if edge := _EDGE.search(said):
        new = symbols(re.split(r"\bnot\b", edge[2])[0])
        return _put(value, len(value) - len(new) if edge[1] else 0, new)
    for pattern in _SWAPS:
        if swap := pattern.search(said):
            old, new = symbols(swap["old"]), symbols(re.sub(r"\ban? (?=\w)", "", swap["new"]))
            if old and new and value.count(old) == 1:
                return value.replace(old, new)
    return None


def _put(value: str, start: int, new: str) -> str | None:
    fits = new and 0 <= start <= len(value) - len(new)
    return value[:start] + new + value[start + len(new) :] if fits else None
