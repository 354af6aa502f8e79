"""Codes with letters in them: postcodes, flights, references and passwords."""

import re

from offhook.tts.text.rules.matching import Found, Rule, rule
from offhook.tts.text.rules.speller import Speller

_SHAPES = (
    r"[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?",  # IBAN
    r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}",  # British postcode
    r"[A-Z]\d[A-Z] \d[A-Z]\d",  # Canadian postal code
    r"[A-Z]\d[\dW] [A-Z][A-Z\d]{2}\d",  # Irish Eircode
    r"[A-Z]{2}\d\d [A-Z]{3}",  # British number plate
    r"[A-Z]\d\d\.\d{1,3}[A-Z]?",  # diagnosis
)
_PASSWORD = r"(?:(?<=password is )|(?<=password: )|(?<=contraseña es ))\S{3,40}[^\s.,;?]"
_ORDINARY = re.compile(  # "21st", "v2", "30-day", "2-in-1"
    r"\d+(?:st|nd|rd|th|s|er)(?:-[a-z]+)*|v\d+|\d+(?:-\d+)?(?:[-/][A-Z]?[a-z]{2,}(?:-\d+)?)+"
)
_FLYING = re.compile(
    r"(?i)\b(?:flight|depart|board|land|leaves|arriv|delay|cancel|fly|nonstop|vuelo)"
)
_SYLLABLES = re.compile(
    r"(?:S?[CPT][HLR]?|[BFG][LR]?|DR|S[HKLMNW]|QU|WH|[DHJKLMNRSVWYZ])?[AEIOUY]{1,2}"
    r"(?:(?:[LMNRS]?[B-DF-HJ-NP-TV-Z][HLR]?|CK)[AEIOUY]{1,2}){0,6}"
    r"(?:[LMNRS]?[B-DF-GK-NPR-TW-Z]H?|CK|FF|FT|GHT|RST)?S?"
)


def _is_word(letters: str) -> bool:
    """Whether these letters can be pronounced."""
    return len(letters) >= 4 and bool(_SYLLABLES.fullmatch(letters.upper()))


class Codes(Speller):
    def shaped_rules(self) -> list[Rule]:
        """What is known by its shape, and has parts that other rules would misread."""
        return [
            (re.compile(_PASSWORD), self._password),
            rule("|".join(_SHAPES), lambda found: self._spelt(found[0])),
            rule(
                r"(?:[\dA-Fa-f]{2}:){5}[\dA-Fa-f]{2}",
                lambda found: self._spelt(found[0].replace(":", " ")),
            ),
        ]

    def rules(self) -> list[Rule]:
        groups = r"[A-Z\d]{2,30}(?:[ -](?![AP]M\b)[A-Z\d]{2,12}){1,7}(?: [B-HJ-Z]\b)?"
        return [
            rule(groups, self._spaced),
            rule(r"(?P<a>[A-Z]{3})(?:[-–]| to | a )(?P<b>[A-Z]{3})", self._airports),
            rule(r"#?[A-Za-z\d]{1,60}(?:[_/-][A-Za-z\d]{1,20}){0,7}", self._mixed),
            rule(r"[A-Z]{3,30}(?:-[A-Z]{1,12}){0,7}", self._capitals),
            rule(r"[A-Z](?:-[A-Z]){2,30}", lambda found: self._spelt(found[0])),
        ]

    def _password(self, found: Found) -> str | None:
        """With every symbol, and with the capitals named if there are small letters too."""
        text = found[0].strip("\"'“”‘’")
        if text.isdecimal() or _ORDINARY.fullmatch(text) or not re.search(r"[\d_!@#$%&*]", text):
            return None
        capital = f"{self._words['capital']} " * (not text.isupper())
        return ", ".join(capital * char.isupper() + self._character(char) for char in text)

    def _airports(self, found: Found) -> str | None:
        said = self._range(self._digits(found["a"]), self._digits(found["b"]))
        known = not self._reading.initialisms.isdisjoint(found.match.groups())
        return said if known or _FLYING.search(found.before + found.after) else None

    def _is_offer(self, found: Found) -> bool:
        around = [*found.words_before, *re.findall(r"\w+", found.after)]
        return not self._cues.offers.isdisjoint(around)

    def _capitals(self, found: Found) -> str | None:
        """Letters alone are a code only after a word such as "reference"."""
        code, cues = found[0], self._cues
        named = code.lower() in cues.codes | cues.coded or found.before.isupper()
        if named or len(code) < 5 or found.code_cue(cues) not in cues.codes:
            return None
        locator = len(code) == 6 and not self._is_offer(found)
        return self._spelt(code) if locator or not all(map(_is_word, code.split("-"))) else None

    def _mixed(self, found: Found) -> str | None:
        code = found[0].removeprefix("#")
        runs = re.findall(r"[A-Za-z]+|\d+", code)
        letters = [run for run in runs if run.isalpha()]
        if len(letters) in (0, len(runs)) or _ORDINARY.fullmatch(code):
            return None
        cued = found.code_cue(self._cues) or found[0] != code
        digits, size = sum(map(str.isdigit, code)), sum(map(len, runs))
        if not cued and (size <= 3 or (len(runs) <= 2 and digits <= 2)):
            return None  # "B2B", "COVID-19"
        if not cued and re.fullmatch(r"[A-Z]-?[1-9]\d\d", code):
            return f"{code[0]} {self._reading.label(int(code[-3:]))}"  # "I-405", "A320"
        if not cued and not code.isupper() and any(map(_is_word, letters)):
            return None  # "Office365"
        if all(map(_is_word, letters)) and len(runs) <= 3 and (not cued or self._is_offer(found)):
            said = " ".join(map(self._in_a_phrase, runs))
        else:
            said = self._spelt(code)
        named = found[0] != code and found.word_before != self._words["number"]
        return f"{self._words['number']} {said}" if named else said

    def _spaced(self, found: Found) -> str | None:
        """A code written in groups, such as "BA 2490" or "1Z 999 AA1 01"."""
        groups = found[0].split()
        if len(groups) < 2 or not re.search(r"[A-Z]", found[0]) or not re.search(r"\d", found[0]):
            return None
        cues = self._cues.codes | self._cues.coded
        if any(group.isalpha() and (_is_word(group) or group.lower() in cues) for group in groups):
            return None
        flown = found.word_before == "on" or _FLYING.search(found.before + found.after)
        flight = flown and re.fullmatch(r"[A-Z][A-Z\d] \d{2,4}", found[0])
        return self._spelt(found[0]) if flight or found.code_cue(self._cues) else None

    def _in_a_phrase(self, run: str) -> str:
        if run.isalpha():
            return run.lower()
        if run[0] != "0" and (len(run) <= 2 or run == "100"):
            return self._reading.cardinal(int(run))
        return self._reading.year(int(run)) if re.fullmatch(r"20\d\d", run) else self._spelt(run)
