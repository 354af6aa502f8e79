"""Rewrites what is written one way and said another."""

import re
from collections.abc import Iterator, Mapping

from offhook.core.languages import Language


class Verbaliser:
    def __init__(self, language: Language, pronunciations: Mapping[str, str]) -> None:
        self._said = {
            " ".join(k.lower().split()): v for k, v in pronunciations.items() if k.strip()
        }
        self.leading_words = {word for key in self._said for word in key.split()[:-1]}
        keys = "|".join(map(re.escape, sorted(self._said, key=len, reverse=True)))
        self._own = re.compile(rf"(?<!\w)(?:{keys or '(?!)'})(?!\w)", re.IGNORECASE)

    def rewrites(self, text: str) -> Iterator[tuple[int, int, str]]:
        for found in self._own.finditer(text):
            yield found.start(), found.end(), self._said.get(found[0].lower(), found[0])
