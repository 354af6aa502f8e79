"""Cuts a stream of text into sentences or clauses."""

from typing import Literal

from offhook.core import languages
from offhook.tts.text.boundaries import CLAUSE_MARKS, Boundaries, Break

Mode = Literal["none", "sentence", "clause"]


class Splitter:
    """Gives each unit, trimmed, as soon as it is certain, however the text is chunked.

    `language`, a tag such as "es", says which words are abbreviations.
    """

    def __init__(self, mode: Mode = "sentence", *, language: str = "en") -> None:
        if mode not in ("none", "sentence", "clause"):
            raise ValueError(f"mode must be 'none', 'sentence' or 'clause', not {mode!r}")
        self._mode = mode
        self._language = languages.language(language)
        self._reset()

    def feed(self, text: str) -> list[str]:
        """The units that `text` completes."""
        self._pieces.append(text)
        return [] if self._mode == "none" else self._take(self._boundaries.feed(text))

    def flush(self) -> list[str]:
        """The remaining units. The splitter is then as new."""
        units = self._take(self._boundaries.feed("", last=True))
        rest = "".join(self._pieces).strip()
        self._reset()
        return [*units, rest] if rest else units

    def _reset(self) -> None:
        self._boundaries = Boundaries(self._language, CLAUSE_MARKS * (self._mode == "clause"))
        self._pieces: list[str] = []  # joined only at a break, which keeps the time linear
        self._start = 0

    def _take(self, breaks: list[Break]) -> list[str]:
        if not breaks:
            return []
        text, start, units = "".join(self._pieces), 0, []
        for found in breaks:
            end = found.at - self._start
            units.append(text[start:end].strip())
            start = end
        self._pieces = [text[start:]]
        self._start += start
        return [unit for unit in units if unit]
