"""Money, measures, rates, heights and dimensions."""

import re

from offhook.tts.text.rules.matching import DASH, FRACTION, NUMBER, Found, Rule, any_of, rule
from offhook.tts.text.rules.speller import Noun, Speller

_INCHES = r"""(?:["”″]|''|’’)"""
# Thousands set off by spaces. Beside a unit there can be two numbers: "2 500 mg tablets".
_SPACED = r"[1-9]\d{0,2}(?: \d{3}){1,4}(?:[.,]\d{1,12})?"
_SURELY_SPACED = rf"(?=\d{{1,3}} (?:0|\d{{3}} \d{{3}})){_SPACED}"
_AMOUNT = f"{_SURELY_SPACED}|{NUMBER}"
_DOT = r"(?:(?<=[a-z])\.(?= [a-z]|,))?"  # that of an abbreviation within a sentence
_INCHES_END = re.compile(r"[.,;)]|\Z| (?:long|wide|tall|deep|high|thick)")
_SIDE = rf"""(\d{{1,4}}(?:[.,]\d\d?)?)({_INCHES}|['’′]| ?(?:cm|mm|ft|m)\b)?"""


class Amounts(Speller):
    def rules(self) -> list[Rule]:
        reading = self._reading
        currency, unit = any_of(reading.currencies), any_of(reading.units)
        scales = any_of(reading.scales)
        scale = rf"(?: ?(?P<scale>{scales})\b)?"
        rate = r"/sq (?:ft|m)\b|/[^\W\d]+|/\d{1,3} ?(?:m[lL]|k?g|km)"
        rate += rf"| / (?:{unit}|night|person|user)\b"
        per = rf"(?P<per>(?:{rate}){{0,3}}){_DOT}"
        amount = f"(?P<sign>[-−])?(?P<a>{NUMBER})"
        to = rf"(?:{DASH}(?P<b>{NUMBER}))?"
        price = f"{_SPACED}|{NUMBER}"
        return [
            rule(
                rf"(?P<sign>[-−])?(?P<currency>{currency}) ?(?P<a>{_AMOUNT})"
                rf"(?:(?P<a_scale>{scales})?(?:{DASH}| - (?={currency}))(?:{currency})?"
                rf"(?P<b>{_AMOUNT}))?{scale}(?: (?P<code>{currency})(?! ?\d))?{per}",
                self._money,
            ),
            rule(
                rf"(?P<sign>[-−])?(?P<a>{price})(?:{DASH}(?P<b>{price}))?{scale}"
                rf" ?(?P<currency>{currency}){per}",
                self._money,
            ),
            rule(
                rf"(?P<feet>\d\d?)(?:['’′]| ?ft\.?)[ -]?(?P<inches>(?:1[01]|\d)(?:\.\d)?)"
                rf"(?:{_INCHES}| ?in\b{_DOT})?",
                self._height,
            ),
            rule(
                rf"(?P<sides>{_SIDE}(?:(?:[x×]| [x×] ){_SIDE}){{1,2}})"
                rf"(?: ?(?P<unit>cm|mm|m|ft|in(?! (?!size)[a-z]))\b)?",
                self._dimensions,
            ),
            rule(r"(?P<h>\d\d?) ?(?:h|hrs?) ?(?P<min>[0-5]?\d) ?(?:m|mins?)", self._duration),
            rule(r"(\d\d?) ?st(?= \d\d? ?lb)", lambda found: f"{found[1]} stone"),
            rule(r"(?P<a>\d{2,3})/(?P<b>\d{2,3})(?: ?(?P<unit>mm ?Hg))?", self._pressure),
            rule(rf"{amount}{to} ?(?:[°º] ?)?(?P<unit>[FC])", self._temperature),
            rule(
                rf"(?P<sign>[-−])?(?P<a>{FRACTION}|{_AMOUNT})(?:%?{DASH}(?P<b>{_AMOUNT}))?"
                rf"(?P<gap>[ -]?)(?P<unit>{unit}|{_INCHES}|['’′]){per}(?!['’])",
                self._measure,
            ),
            rule(
                rf"{amount}(?:(?P<a_scale>[kKM])?{DASH}(?P<b>{NUMBER}))?"
                rf"(?P<scale>{any_of(s for s in reading.scales if len(s) <= 2)})?{per}",
                self._scaled,
            ),
            rule(rf"{amount}{to}[x×]{per}", self._times),
            (re.compile(rf"(?<=\d )(?P<noun>[a-z]{{2,20}})/(?P<unit>{unit})\b"), self._rate),
        ]

    def _is_attributive(self, found: Found) -> bool:
        """Before a noun a unit is singular, which an article gives away: "a $5 fee"."""
        article, following = found.word_before, found.word_after
        if article not in self._cues.articles or not found.before.lower().endswith(f"{article} "):
            return False
        return article in ("a", "an") or following not in self._cues.no_nouns | {""}

    def _money(self, found: Found) -> str | None:
        reading = self._reading
        name = reading.currencies[found.get("code") or found["currency"]]
        cent = reading.cents.get(name[0].split()[-1])
        if self._is_attributive(found):
            name, cent = (name[0], name[0]), cent and (cent[0], cent[0])
        if found["scale"] or not cent:
            return self._counted(found, name)
        prices = [self._split(found[end]) or ("", "", "?") for end in "ab" if found[end]]
        if not any(len(decimals) in (1, 2) for _, _, decimals in prices):
            return self._counted(found, name)
        if not all(re.fullmatch(r"\d{0,2}", decimals) for _, _, decimals in prices):
            return None
        said = (self._price(whole, decimals, name, cent) for whole, _, decimals in prices)
        return self._framed(found, self._range(*said))

    def _price(self, whole: str, decimals: str, name: Noun, cent: Noun) -> str:
        amounts = (int(whole or 0), name), (int(decimals.ljust(2, "0")), cent)
        parts = [(count, noun) for count, noun in amounts if count] or [amounts[0]]
        return f" {self._words['with']} ".join(self._named(count, noun) for count, noun in parts)

    def _unit(self, sign: str) -> Noun:
        sign = '"' if re.fullmatch(_INCHES, sign) else "ft" if sign in "'’′" else sign
        return self._reading.units[sign]

    def _with_unit(self, number: str, sign: str | None) -> str:
        said = self._quantity(number) or number
        return self._reading.count(said, self._unit(sign.strip())[number != "1"]) if sign else said

    def _height(self, found: Found) -> str:
        feet, inches = self._with_unit(found["feet"], "ft"), self._with_unit(found["inches"], '"')
        return feet if found["inches"] == "0" else f"{feet} {inches}"

    def _dimensions(self, found: Found) -> str | None:
        sides = re.findall(_SIDE, found["sides"])
        if sides[0][0] == "0":
            return None  # hexadecimal
        if found["unit"]:
            sides[-1] = sides[-1][0], found["unit"]
        elif len(sides) == 2 and re.match(" ?=", found.after):
            return f" {self._reading.signs['*']} ".join(self._with_unit(*side) for side in sides)
        return f" {self._reading.signs['x']} ".join(self._with_unit(*side) for side in sides)

    def _duration(self, found: Found) -> str:
        if self._is_attributive(found):
            return f"{found['h']} hour {found['min']} minute"
        hours, minutes = (self._named(int(found[u]), self._reading.units[u]) for u in ("h", "min"))
        return f"{hours} {self._words['and']} {minutes}"

    def _pressure(self, found: Found) -> str | None:
        high, low = int(found["a"]), int(found["b"])
        if not (70 <= high <= 260 and 30 <= low < high) or high + low == 100:
            return None
        said = self._with_unit(found["b"], found["unit"] and "mmHg")
        return f"{self._reading.cardinal(high)} {self._words['over']} {said}"

    def _temperature(self, found: Found) -> str | None:
        warm = any(re.match("temp|fever|fiebre|high|low|oven", w) for w in found.words_before)
        sure = warm or re.search("[°º.−-]", found[0])
        return self._counted(found, self._reading.units[f"°{found['unit']}"]) if sure else None

    def _measure(self, found: Found) -> str | None:
        unit, gap, whole = found["unit"], found["gap"], found["a"].isdigit()
        noun = self._unit(unit)
        if unit == noun[0] and not found["per"]:
            return None  # already a word
        timed = found["per"] or found.word_before in ("for", "wait", "every", "takes", "after")
        if unit == "s" and not gap and whole and not timed:
            return None  # "the 90s"
        rest = found.match.string[found.match.end("unit") :]
        if unit == "in" and gap == " " and not _INCHES_END.match(rest):
            return None  # "1 in 5"
        if unit == "p" and (gap or len(found["a"]) > 2):
            return None
        if unit[0] in "\"'’”" and (gap or self._is_quoted(found, unit)):
            return None
        if unit.isalpha() and not gap and self._is_code(found):
            return None
        before_noun = self._is_attributive(found) or (self._cues.articles and found.counts)
        return self._counted(found, (noun[0], noun[0]) if before_noun else noun)

    def _is_code(self, found: Found) -> bool:
        cued = found.cue_before(self._cues.links) in self._cues.codes
        return found["a"].isdigit() and (len(found["a"]) > 5 or (cued and found[0].isupper()))

    @staticmethod
    def _is_quoted(found: Found, mark: str) -> bool:
        """Whether the mark closes a quotation, as in: say "option 2"."""
        marks = "['‘]" if mark in "'’" else '["“]'
        left = found.match.string[: found.match.end() - len(mark)]
        return bool(re.search(rf"(?<!\w){marks}(?=\w)(?:(?!\S{mark}(?!\w)).)*\Z", left))

    def _scaled(self, found: Found) -> str | None:
        """ "3.5k" and "200/month", but not "4K TV", "5K run" or "Form 10B"."""
        if found["scale"] and not found["per"]:
            number = found["b"] or found["a"]
            doubtful = found["scale"] in "BT" or (found["scale"] == "K" and len(number) == 1)
            doubtful |= found[0] == "3M"
            if self._is_code(found) or (doubtful and number.isdigit() and not found.counts):
                return None
        return self._counted(found) if found["scale"] or found["per"] else None

    def _rate(self, found: Found) -> str:
        return f"{found['noun']} {self._words['per']} {self._unit(found['unit'])[0]}"

    def _times(self, found: Found) -> str | None:
        return self._counted(found, (self._words["times"],) * 2)
