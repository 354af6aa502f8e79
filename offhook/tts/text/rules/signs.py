"""Abbreviations, arithmetic and the signs that stand before a number."""

import re
from re import Match

from offhook.tts.text.rules.matching import (
    Rule,
    after,
    any_of,
    before,
    rule,
    word_after,
    word_before,
    words_before,
)
from offhook.tts.text.rules.speller import Speller


class Signs(Speller):
    def shorthand_rules(self) -> list[Rule]:
        shorthand = self._reading.shorthand
        return [rule(any_of(shorthand), lambda found: shorthand[found[0]])]

    def rules(self) -> list[Rule]:
        return [
            rule(any_of(self._reading.initialisms), lambda found: self._digits(found[0])),
            (re.compile(r"(?<=[\dkKM%])\+(?![\w+]| \d)"), lambda _: f" {self._words['plus']}"),
            (re.compile(r"(?<![\w*#])[*#](?![\w*#])"), self._key),
            (
                re.compile(rf"(?<=[\w)%]) ?({any_of(self._reading.signs)}) ?(?=[-($€£]?\w)"),
                self._sign,
            ),
            (re.compile(r"(?:(?<!\w)(?:[~≈<>]|[Nn]o\. )|# ?)(?=[$€£]?\d)"), self._prefix),
            (re.compile(r"#(?:(?= ?[A-Z-]+\d)|(?<= #)(?=:| is ))"), self._prefix),
        ]

    def _key(self, found: Match[str]) -> str | None:
        pressed = not self._cues.keys.isdisjoint([*words_before(found)[-3:], word_after(found)])
        product = found[0] == "*" and re.match(r" \d", after(found))
        return self._words[found[0]] if pressed and not product else None

    def _sign(self, found: Match[str]) -> str | None:
        sign, left, right = found[1], before(found) or " ", after(found)
        spaced = found[0] == f" {sign} "
        numeric = left[-1].isdigit() and right[0].isdigit()
        if sign == "-":
            sure = numeric and bool(re.match(r"[\d.]+ ?=", right))
        elif sign in "x/":
            sure = numeric and (spaced or (sign == "x" and left[-1] != "0"))
        else:
            # Between words, only a few signs are arithmetic: "Settings > Sound" is not.
            terms = re.search(r"(?:[\d)%]|\b[a-zA-Z])$", left) and re.match(r"\W?(\d|\w\b)", right)
            sure = bool(terms and found[0] != " <") or (spaced and sign in "*×=+<")
        return f" {self._reading.signs[sign]} " if sure else None

    def _prefix(self, found: Match[str]) -> str | None:
        sign = found[0].strip()
        if sign == "no." and word_before(found) not in self._cues.coded | self._cues.codes:
            return None
        word = self._words[sign if sign in "<>" else "about" if sign in "~≈" else "number"]
        if word_before(found) == word.split()[-1]:
            return ""
        return " " * before(found)[-1:].isalnum() + word + " " * (after(found)[0] not in " :")
