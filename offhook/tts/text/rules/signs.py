"""Abbreviations, arithmetic and the signs that stand before a number."""

import re

from offhook.tts.text.rules.matching import Found, Rule, any_of, rule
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

    def _key(self, found: Found) -> str | None:
        pressed = not self._cues.keys.isdisjoint([*found.words_before[-3:], found.word_after])
        product = found[0] == "*" and re.match(r" \d", found.after)
        return self._words[found[0]] if pressed and not product else None

    def _sign(self, found: Found) -> str | None:
        sign, left, right = found[1], found.before or " ", found.after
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

    def _prefix(self, found: Found) -> str | None:
        sign = found[0].strip()
        if sign == "no." and found.word_before not in self._cues.coded | self._cues.codes:
            return None
        word = self._words[sign if sign in "<>" else "about" if sign in "~≈" else "number"]
        if found.word_before == word.split()[-1]:
            return ""
        return " " * found.before[-1:].isalnum() + word + " " * (found.after[0] not in " :")
