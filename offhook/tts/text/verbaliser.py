"""Rewrites what is written one way and said another."""

import re
from collections.abc import Mapping
from functools import cache

from offhook.core.languages import Language
from offhook.core.languages.table import Reading
from offhook.tts.text.boundaries import UNSPACED
from offhook.tts.text.numbers import Numbers, Rule

_LETTER = rf"[^\W{UNSPACED}]"  # where there are no spaces, any character may begin a word


@cache
def _number_rules(reading: Reading | None) -> list[Rule]:
    return Numbers(reading).rules if reading else []


class Verbaliser:
    """A user's pronunciations (whole words, in any case) come before the language's rules."""

    def __init__(self, language: Language, pronunciations: Mapping[str, str]) -> None:
        said = {" ".join(key.lower().split()): value for key, value in pronunciations.items()}
        said.pop("", None)
        self.leading_words = {word for key in said for word in key.split()[:-1]}
        self._rules = _number_rules(language.reading)
        if said:
            keys = "|".join(map(re.escape, sorted(said, key=len, reverse=True)))
            pattern = re.compile(f"(?<!{_LETTER})(?:{keys})(?!{_LETTER})", re.IGNORECASE)
            self._rules = [(pattern, lambda found: said.get(found[0].lower())), *self._rules]

    def rewrites(self, text: str) -> list[tuple[int, int, str]]:
        """The start, end and spoken form of each part of a line to replace, in order."""
        rewrites: list[tuple[int, int, str]] = []
        for pattern, say in self._rules:
            for found in pattern.finditer(text):
                start, end = found.span()
                if any(start < taken[1] and taken[0] < end for taken in rewrites):
                    continue
                if (said := say(found)) is not None:
                    final_stop = end == len(text) and text[-1] == "."  # "at 5 p.m."
                    rewrites.append((start, end, said + "." * final_stop))
        return sorted(rewrites)
