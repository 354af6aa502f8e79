"""Rewrites what is written one way and said another."""

import re
from collections.abc import Mapping

from offhook.core.languages import Language
from offhook.tts.text.boundaries import UNSPACED
from offhook.tts.text.rules import rules_for
from offhook.tts.text.rules.matching import Found, any_of

_LETTER = rf"[^\W{UNSPACED}]"  # where there are no spaces, any character may begin a word


class Verbaliser:
    """A user's pronunciations (whole words, in any case) come before the language's rules."""

    def __init__(self, language: Language, pronunciations: Mapping[str, str]) -> None:
        said = {" ".join(key.lower().split()): value for key, value in pronunciations.items()}
        said.pop("", None)
        self.leading_words = {word for key in said for word in key.split()[:-1]}
        self._rules = rules_for(language.reading) if language.reading else []
        if said:
            pattern = re.compile(f"(?<!{_LETTER})(?:{any_of(said)})(?!{_LETTER})", re.IGNORECASE)
            self._rules = [(pattern, lambda found: said.get(found[0].lower())), *self._rules]

    def rewrites(self, clause: str, earlier: str = "") -> list[tuple[int, int, str]]:
        """The start, end and spoken form of each part of a clause to replace, in order.

        The rules see `earlier`, the text just before the clause, but do not change it.
        """
        text, origin = earlier + clause, len(earlier)
        rewrites: list[tuple[int, int, str]] = []
        for pattern, say in self._rules:
            for match in pattern.finditer(text, origin):
                start, end = match.span()
                if any(start < taken[1] and taken[0] < end for taken in rewrites):
                    continue
                if (said := say(Found(match))) is not None:
                    final_stop = end == len(text) and text[-1] == "."  # "at 5 p.m."
                    rewrites.append((start, end, said + "." * final_stop))
        return [(start - origin, end - origin, said) for start, end, said in sorted(rewrites)]
