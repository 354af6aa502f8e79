"""A bounded view of streamed text, on which rules decide the same however the text is chunked."""

import re
from collections.abc import Callable
from contextlib import suppress

BEHIND = 120  # how far back a rule may look


class Undecided(Exception):
    """A rule looked at text that has not arrived. It runs again when more has."""


class Window:
    """The text around `position`, addressed by offsets into the whole stream."""

    def __init__(self, start: int = 0) -> None:
        self.position = self.end = self._base = start
        self._closed = False
        self._text = ""

    def scan(self, text: str, last: bool, step: Callable[[int], int]) -> None:
        """Add `text`, and have `step` move the position on for as long as it can decide."""
        base = max(self._base, self.position - BEHIND)
        self._text = self._text[base - self._base :] + text
        self._base = base
        self.end, self._closed = self.end + len(text), last
        with suppress(Undecided):
            while self.position < self.end:
                self.position = step(self.position)

    def seek(self, pattern: re.Pattern[str]) -> bool:
        """Move to the next character that matches, or else to the end."""
        found = pattern.search(self._text, self.position - self._base)
        self.position = self._base + found.start() if found else self.end
        return found is not None

    def text(self, start: int, end: int) -> str:
        if end > self.end and not self._closed:
            raise Undecided
        return self._text[max(0, start - self._base) : max(0, end - self._base)]

    def at(self, offset: int) -> str:
        """One character; empty outside the text."""
        return self.text(offset, offset + 1)

    def behind(self, earliest: int = 0) -> str:
        """What precedes `position`, back to `earliest` at most."""
        return self.text(max(earliest, self.position - BEHIND), self.position)

    def run(self, pattern: re.Pattern[str], start: int) -> str:
        """What a bounded repetition matches at `start`, once it can grow no longer."""
        found = pattern.match(self._text, start - self._base)
        run = found[0] if found else ""
        self.at(start + len(run))
        return run

    def has(self, prefix: str, start: int) -> bool:
        """Whether the lower-case `prefix` stands at `start`, in either case."""
        return all(self.at(start + i).lower() == letter for i, letter in enumerate(prefix))
