"""Spells the numbers and characters that the rules find."""

import re
from unicodedata import normalize

from offhook.core.languages.table import Reading
from offhook.tts.text.rules.matching import Found

Noun = tuple[str, str]  # the singular and the plural

_IN_THREES = (6, 7, 9, 10)  # runs of other lengths begin with a group of four


def _grouped(code: str, longest: int = 8) -> list[str]:
    if len(code) <= (5 if code.isdecimal() else longest):
        return [code] if code else []
    if lead := re.match(r"[A-Za-z]{2,4}(?=\d+\Z)|1(?=\d{10}\Z)", code):  # INV100234, 18005550132
        return [lead[0], *_grouped(code[lead.end() :])]
    size = 3 if code.isdecimal() and len(code) in _IN_THREES else 4
    return [code[:size], *_grouped(code[size:], 5)]


class Speller:
    """The base of each kind of rule."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._words, self._cues = reading, reading.words, reading.cues

    def _split(self, number: str) -> tuple[str, str, str] | None:
        """The whole part, the decimal mark and the decimals."""
        number = number.replace(" ", "")
        groups, marks = re.split("[.,]", number), re.findall("[.,]", number)
        decimal = "," if self._reading.decimal_comma else "."
        if not marks:
            return number, "", ""
        grouped = len(groups[-1]) == 3 and 0 < len(groups[0]) <= 3 and groups[0] != "0"
        if grouped and len(set(marks)) == 1 and (len(marks) > 1 or marks[0] != decimal):
            return "".join(groups), "", ""
        if marks[-1] in marks[:-1]:
            return None
        return "".join(groups[:-1]), marks[-1], groups[-1]

    def _digits(self, digits: str) -> str:
        return " ".join(map(self._character, digits))

    def _character(self, char: str) -> str:
        if char.isdecimal():
            return self._reading.cardinal(int(char))
        return self._reading.symbols.get(char) or self._words.get(char.upper(), char.upper())

    def _spelt(self, code: str) -> str:
        """Character by character, with a pause between groups and within a long one."""
        written = re.split(r"[ –-]+|(?=[/_])", code)
        return ", ".join(self._digits(group) for part in written for group in _grouped(part))

    def _range(self, *ends: str) -> str:
        return f" {self._words['to']} ".join(ends)

    def _named(self, count: int, noun: Noun) -> str:
        return self._reading.count(self._reading.cardinal(count), noun[count != 1])

    def _quantity(self, number: str) -> str | None:
        reading = self._reading
        number = re.sub(r" ?([¼-¾⅓-⅞])", lambda c: " " + normalize("NFKC", c[1]), number).strip()
        if parts := re.fullmatch(r"(?:(\d+)[ -])?(\d+)[/⁄](\d+)", number):
            top, bottom = int(parts[2]), int(parts[3])
            if not 0 < top < bottom or bottom not in (2, 3, 4, 5, 6, 8, 10, 16):
                return None
            said = reading.fraction(top, bottom)
            if not parts[1]:
                return said
            said = self._words["and a half"] if bottom == 2 else f"{self._words['and']} {said}"
            return f"{reading.cardinal(int(parts[1]))} {said}"
        if not (split := self._split(number)):
            return None
        whole, mark, decimals = split
        said = reading.cardinal(int(whole)) if whole else ""
        if mark:
            said += f" {self._words['comma' if mark == ',' else 'point']} {self._digits(decimals)}"
        return said.strip()

    def _counted(self, found: Found, noun: Noun | None = None) -> str | None:
        """A signed number or range, with its scale and its noun."""
        numbers = [number for number in (found["a"], found["b"]) if number]
        spelt = [said for number in numbers if (said := self._quantity(number))]
        if len(spelt) < len(numbers):
            return None
        single = numbers[-1] == "1" or found.get("gap") == "-"  # "a 5-km walk"
        for place, scale in ((0, found.get("a_scale")), (-1, found.get("scale"))):
            if scale:
                name = self._reading.scales[scale][numbers[place] != "1"]
                spelt[place], single = self._reading.count(spelt[place], name), False
        single |= bool(re.fullmatch(r"\d+/\d+|[¼-¾⅓-⅞]", numbers[-1]))
        if noun:
            spelt[-1] = self._reading.count(spelt[-1], noun[not single])
        return self._framed(found, self._range(*spelt))

    def _framed(self, found: Found, said: str) -> str:
        """Add the sign before and the rates after."""
        if found["sign"]:
            said = f"{self._words['minus']} {said}"
        for count, per in re.findall(r"/ ?(\d*) ?([^\d/]+)", found.get("per") or ""):
            per = per.strip()
            noun = self._reading.units.get(per, (per, per))
            name = self._named(int(count), noun) if count else noun[0]
            said += " each" if per in ("ea", "each") else f" {self._words['per']} {name}"
        return said
