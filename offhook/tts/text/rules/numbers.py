"""Ordinals, fractions, scores, years, versions, decimals and ranges."""

import re

from offhook.tts.text.rules.matching import DASH, FRACTION, NUMBER, Found, Rule, any_of, rule
from offhook.tts.text.rules.speller import Speller


class Numbers(Speller):
    def rules(self) -> list[Rule]:
        suffixes = self._reading.ordinal_suffixes
        return [
            rule(r"(?P<a>\d{1,3}(?:[.,]\d)?)/(?P<b>\d{1,3})", self._score),
            rule(r"v?\d{1,4}(?:\.\d{1,4}){1,3}", self._version),
            rule(
                rf"(\d{{1,6}})({any_of(suffixes)})", lambda found: suffixes[found[2]](int(found[1]))
            ),
            rule(rf"(?<!\d )(?:1/2|½) (?P<noun>{any_of(self._cues.halved)})", self._half),
            rule(r"\d\d?:1|1:\d", lambda found: found[0].replace(":", f" {self._words['to']} ")),
            rule(FRACTION, lambda found: self._quantity(found[0])),
            rule(
                r"(?P<a>1[1-9]\d\d|20\d\d)(?:(?P<decade>(?<=0)s)|[-–/](?P<b>\d\d|[12]\d{3}))?",
                self._year,
            ),
            rule(rf"(?P<sign>[-−])?(?P<a>{NUMBER})(?:{DASH}(?P<b>{NUMBER}))?", self._plain),
        ]

    def _score(self, found: Found) -> str | None:
        """A pair that is no fraction: "4/5 stars", "step 2/3", "an 80/20 split"."""
        cues, a, b = self._cues, found["a"], found["b"]
        following = found.word_after
        value = float(a.replace(",", "."))
        split = value + int(b) == 100 and int(b) % 5 == 0 and following not in cues.scores
        if split or (a == "20" and "vision" in [*found.words_before, following]):
            return f"{self._quantity(a)} {self._quantity(b)}"
        if value > int(b):
            return None
        scored = not cues.scores.isdisjoint([*found.words_before, following])
        portion = following in cues.portions | {"de"} or found.word_before in cues.portions
        fraction = a.isdigit() and self._quantity(found[0])
        if found.word_before in cues.series:
            word = "of"
        elif fraction and not scored and (portion or b not in ("5", "10")):
            return None
        else:
            word = "out of"
        return f"{a if a.isdigit() else self._quantity(a)} {self._words[word]} {b}"

    def _half(self, found: Found) -> str:
        return self._reading.count(self._words["half"], found["noun"])

    def _version(self, found: Found) -> str | None:
        text = found[0]
        parts = text.lstrip("v").split(".")
        named = text[0] == "v" or found.word_before == self._words["version"]
        if not named and (len(parts) == 2 or all(len(part) == 3 for part in parts[1:])):
            return None
        spelt = (self._digits(p) if p[0] == "0" else self._reading.cardinal(int(p)) for p in parts)
        said = f" {self._words['point']} ".join(spelt)
        unsaid = text[0] == "v" and found.word_before != self._words["version"]
        return f"{self._words['version']} {said}" if unsaid else said

    def _year(self, found: Found) -> str | None:
        year = self._reading.year
        said = year(int(found["a"]))
        if found["decade"]:
            return re.sub(r"y$", "ie", said) + "s"
        # "In 1500 cases" is a count, and both readings of a round number are understood.
        months = {month[:size].lower() for month in self._reading.months for size in (3, 4, None)}
        cued = found.word_before in self._cues.years | months
        if not cued and (found.counts or not 1900 < int(found["a"]) < 2060):
            return None
        return self._range(said, year(int(found["b"]))) if found["b"] else said

    def _plain(self, found: Found) -> str | None:
        first, second = found["a"], found["b"]
        if first.isdigit() and not (second or found["sign"]):
            return None
        if second and first[0] == "0" and first[1:2].isdigit():
            return None  # an identifier
        if "," in first and not self._reading.decimal_comma and not re.search(r",\d{3}", first):
            return None  # "1,2"
        if second and re.match(" ?=", found.after):
            return None  # a subtraction
        return self._counted(found)
