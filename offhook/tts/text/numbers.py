"""Says money, dates, times, phone numbers, measures and addresses as a person would.

A plain whole number is left to the voice, and so is whatever a rule cannot be sure of.
"""

import re
from collections.abc import Callable, Iterable
from re import Match
from unicodedata import normalize

from offhook.core.languages.table import Reading

Rule = tuple[re.Pattern[str], Callable[[Match[str]], str | None]]

_START = r"(?<![\w$€£])(?<!\d[.,:/])(?<!\w[-–])"  # not within a word, number or part number
_END = r"(?!\w|[.,:/–-]\d)"
_NUMBER = r"(?:\d{1,3}(?:[.,]\d{3}){1,4}|\d{1,15})(?:[.,]\d{1,12})?|\.\d{1,12}"
_FRACTION = r"(?:\d{1,3} )?\d/\d\d?|(?:\d{1,3} ?)?[¼-¾⅓-⅞]"
_DASH = r"(?:[-–]| – )"
_HALF = r"[AaPp](?:\. ?[Mm]\b\.?|[Mm]\b)"
_TIME = r"(?:[01]?\d|2[0-4])(?::[0-5]\d){0,2}"
_HOST = r"(?:[a-zA-Z\d-]+\.)+(?:com|org|net|edu|gov|io|ai|co|dev|app|info|uk|es|mx|de|fr|ca|us)"


def _any(options: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(options, key=len, reverse=True)))


def _words_before(found: Match[str]) -> list[str]:
    return re.findall(r"\w+", found.string[: found.start()].lower())


def _counts(found: Match[str]) -> bool:
    """Whether what looks like a plural follows."""
    return bool(re.match(r" [a-z]{2,}[^su\W]s\b", found.string[found.end() :]))


class Numbers:
    """The rules of one language, the most particular first. A rule may decline with None."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._words = reading, reading.words
        names = {name: name for name in reading.months}
        self._months = {name[:size]: name for name in names for size in (3, 4)} | names
        month = rf"(?P<month>{_any(names)}|(?:{_any(self._months)})\b\.?)"
        ordinal = _any(reading.ordinal_suffixes)
        day = rf"(?P<day>3[01]|[12]\d|0?[1-9])(?:{ordinal})?"
        year = r"(?:,? (?P<year>[12]\d{3}))?"
        currency, unit = _any(reading.currencies), _any(reading.units)
        scale = rf"(?: ?(?P<scale>{_any(reading.scales)})\b)?"
        per = r"(?:/(?P<per>[^\W\d]+))?"
        amount = f"(?P<a>{_NUMBER})"
        rules = (
            (rf"(?:[\w.+-]+@[\w-]+(?:\.[\w-]+)+|{_HOST}(?:/[\w/-]*)?)", self._address),
            (rf"(?:{_any(reading.shorthand)})", lambda found: reading.shorthand[found[0]]),
            (r"(?P<y>[12]\d{3})([-/])(?P<a>\d\d)\2(?P<b>\d\d)", self._numeric_date),
            (r"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<y>[12]\d{3}|(?<=/)\d\d)", self._numeric_date),
            (r"(?P<a>\d\d?)/(?P<b>\d\d?)", self._short_date),
            (r"(?P<a>\d\.\d)/(?P<b>5|10)", self._rating),
            (rf"{month} {day}(?:{_DASH}(?P<last>\d\d?))?{year}", self._date),
            (rf"(?<!the ){day} {month}{year}", self._date),
            (
                rf"(?P<sign>[-−])?(?P<currency>{currency}) ?{amount}"
                rf"(?:{_DASH}(?:{currency})?(?P<b>{_NUMBER}))?{scale}"
                rf"(?: (?P<code>{currency}))?{per}",
                self._money,
            ),
            (
                rf"(?P<sign>[-−])?{amount}(?:{_DASH}(?P<b>{_NUMBER}))?{scale}"
                rf" ?(?P<currency>{currency}){per}",
                self._money,
            ),
            (
                rf"(?:(?P<a>{_TIME}) ?(?P<a_half>{_HALF})? ?[-–] ?)?"
                rf"(?P<b>{_TIME})(?: ?(?P<b_half>{_HALF})| ?h\b)?",
                self._time,
            ),
            (
                rf"(?P<sign>[-−])?(?P<a>{_FRACTION}|{_NUMBER})(?:{_DASH}(?P<b>{_NUMBER}))?"
                rf"(?P<gap>[ -]?)(?P<unit>{unit}){per}(?!['’])(?:\.(?= [a-z]))?",
                self._measure,
            ),
            (r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{2,4}\) ?)?\d{1,12}(?:[ .-]\d{2,8}){0,5}", self._phone),
            (r"v?\d{1,4}(?:\.\d{1,4}){1,3}", self._version),
            (
                rf"(\d{{1,6}})({ordinal})",
                lambda found: reading.ordinal_suffixes[found[2]](int(found[1])),
            ),
            (rf"(?:{_FRACTION})", self._fraction),
            (
                r"(?P<a>1[1-9]\d\d|20\d\d)(?:(?P<decade>(?<=0)s)|[-–](?P<b>\d\d|[12]\d{3}))?",
                self._year,
            ),
            (rf"(?P<sign>[-−])?{amount}(?:{_DASH}(?P<b>{_NUMBER}))?", self._plain),
        )
        self.rules: list[Rule] = [
            (re.compile(f"{_START}(?:{pattern}){_END}"), say) for pattern, say in rules
        ]
        self.rules += [
            (re.compile(rf"(?<=[\w)%]) ?({_any(reading.signs)}) ?(?=[-($€£]?\w)"), self._sign),
            (re.compile(r"(?<!\w)(?:[~≈#]|No\. )(?=[$€£]?\d)"), self._prefix),
        ]

    def _split(self, number: str) -> tuple[str, str, str] | None:
        """The whole part, the decimal mark and the decimals."""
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
        return " ".join(self._reading.cardinal(int(digit)) for digit in digits)

    def _quantity(self, number: str) -> str | None:
        reading = self._reading
        number = re.sub(r" ?([¼-¾⅓-⅞])", lambda c: " " + normalize("NFKC", c[1]), number).strip()
        if parts := re.fullmatch(r"(?:(\d+) )?(\d)[/⁄](\d+)", number):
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

    def _counted(self, found: Match[str], noun: tuple[str, str] | None = None) -> str | None:
        """A signed number or range, with its scale and its noun."""
        parts = found.groupdict()
        numbers = [number for number in (parts["a"], parts["b"]) if number]
        spelt = [said for number in numbers if (said := self._quantity(number))]
        if len(spelt) < len(numbers):
            return None
        single = numbers[-1] == "1" or parts.get("gap") == "-"  # "a 5-km walk"
        if parts.get("scale"):
            spelt[-1] = self._reading.count(
                spelt[-1], self._reading.scales[parts["scale"]][not single]
            )
            single = False
        single |= bool(re.fullmatch(r"\d/\d+|[¼-¾⅓-⅞]", numbers[-1]))
        if noun:
            spelt[-1] = self._reading.count(spelt[-1], noun[not single])
        return self._framed(found, f" {self._words['to']} ".join(spelt))

    def _framed(self, found: Match[str], said: str) -> str:
        """Add the sign before and the rate after."""
        if found["sign"]:
            said = f"{self._words['minus']} {said}"
        if per := found.groupdict().get("per"):
            said += f" {self._words['per']} {self._reading.units.get(per, (per,))[0]}"
        return said

    def _money(self, found: Match[str]) -> str | None:
        reading = self._reading
        name = reading.currencies[found.groupdict().get("code") or found["currency"]]
        cent = reading.cents.get(name[0].split()[-1])
        whole, _, decimals = self._split(found["a"]) or ("", "", "")
        if found["b"] or found["scale"] or not cent or len(decimals) not in (1, 2):
            # Before a noun the name is singular, which an article gives away: "a $5 fee".
            attributive = _words_before(found)[-1:] in (["a"], ["an"]) and not reading.day_first
            return self._counted(found, (name[0], name[0]) if attributive else name)
        amounts = (int(whole or 0), name), (int(decimals.ljust(2, "0")), cent)
        parts = [(count, noun) for count, noun in amounts if count] or [amounts[0]]
        said = (reading.count(reading.cardinal(count), noun[count != 1]) for count, noun in parts)
        return self._framed(found, f" {self._words['with']} ".join(said))

    def _measure(self, found: Match[str]) -> str | None:
        unit = found["unit"]
        noun = self._reading.units[unit]
        if unit == noun[0] and not found["per"]:
            return None  # already a word
        if unit == "s" and not found["gap"] and found["a"].isdigit() and not found["per"]:
            return None  # "the 90s"
        return self._counted(found, noun)

    def _fraction(self, found: Match[str]) -> str | None:
        if re.fullmatch(r"[1-5]/5|\d/10", found[0]):  # a rating
            return found[0].replace("/", f" {self._words['out of']} ")
        return self._quantity(found[0])

    def _plain(self, found: Match[str]) -> str | None:
        first, second = found["a"], found["b"]
        if first.isdigit() and not (second or found["sign"]):
            return None
        if second and first[0] == "0" and first[1:2].isdigit():
            return None  # an identifier
        if "," in first and not self._reading.decimal_comma and not re.search(r",\d{3}", first):
            return None  # "1,2"
        if second and re.match(" ?=", found.string[found.end() :]):
            return None  # a subtraction
        return self._counted(found)

    def _dated(self, day: int, month: str, year: str | None) -> str:
        said = self._reading.date(day, month)
        return self._reading.dated(said, self._reading.year(int(year))) if year else said

    def _numeric_date(self, found: Match[str]) -> str | None:
        month, day, year = int(found["a"]), int(found["b"]), found.groupdict().get("y")
        year_first = year and found.start("y") < found.start("a")
        if not year_first and (month > 12 or (self._reading.day_first and day <= 12)):
            month, day = day, month
        if not (1 <= month <= 12 and 1 <= day <= 31):
            return None
        return self._dated(day, self._reading.months[month - 1], year)

    def _short_date(self, found: Match[str]) -> str | None:
        """Without a year, only the word before tells a date from a fraction."""
        cued = not self._reading.before_dates.isdisjoint(_words_before(found)[-1:])
        fraction = re.match(r" (?:of|de|cups?|inch|tsp|tbsp)\b", found.string[found.end() :])
        return self._numeric_date(found) if cued and not fraction else None

    def _rating(self, found: Match[str]) -> str:
        return f"{self._quantity(found['a'])} {self._words['out of']} {found['b']}"

    def _date(self, found: Match[str]) -> str:
        month = self._months[found["month"].rstrip(".")]
        if last := found.groupdict().get("last"):
            end = self._dated(int(last), month, found["year"])
            return f"{self._dated(int(found['day']), month, None)} {self._words['to']} {end}"
        return self._dated(int(found["day"]), month, found["year"])

    def _time(self, found: Match[str]) -> str | None:
        if ":" not in found["b"] and not found["b_half"]:
            return None
        said = []
        for time, half in ((found["a"], found["a_half"]), (found["b"], found["b_half"])):
            if time:
                hour, minute, second = (int(part) for part in f"{time}:0:0".split(":")[:3])
                if ":" not in time and not half:
                    said.append(self._reading.cardinal(hour))
                    continue
                said.append(self._reading.clock(hour, minute, (half or "")[:1].lower()))
                if second:
                    seconds = self._reading.units["s"][second != 1]
                    seconds = self._reading.count(self._reading.cardinal(second), seconds)
                    said[-1] += f" {self._words['and']} {seconds}"
        return f" {self._words['to']} ".join(said)

    def _phone(self, found: Match[str]) -> str | None:
        """A phone number or code, digit by digit in its written groups."""
        text = found[0]
        groups = re.findall(r"\d+", text)
        sizes = tuple(map(len, groups))
        before = _words_before(found)
        cued = not (self._reading.before_codes.isdisjoint(before[-3:]) or _counts(found))
        if len(groups) == 1:
            code = sizes[0] >= 3 and (cued or text[0] == "0")
            code &= not (text.endswith("00") and text[0] != "0")  # "a call costs 500"
            sure = code or (sizes[0] >= 9 and not text.endswith("000"))
        elif text[0] in "+(":
            sure = sum(sizes) >= 7
        elif len(groups) == 2:
            round_range = groups[0].endswith("0") and groups[1].endswith("00")
            sure = sizes == (3, 4) and "-" in text and (cued or not round_range)
            sure |= sum(sizes) >= 9 and "." not in text and (cued or text[0] == "0")
        elif "." in text:
            sure = sizes[-3:] == (3, 3, 4)
        else:
            thousands = set(sizes[1:]) == {3} and groups[-1] == "000"
            sure = sum(sizes) >= 9 and not thousands and (cued or "-" in text or max(sizes) > 2)
        if not sure:
            return None
        if sizes == (10,):
            groups = [text[-10:-7], text[-7:-4], text[-4:]]
        said = ", ".join(map(self._digits, groups))
        return f"{self._words['plus']} {said}" if text[0] == "+" else said

    def _version(self, found: Match[str]) -> str | None:
        text = found[0]
        parts = text.lstrip("v").split(".")
        before = _words_before(found)[-1:]
        named = text[0] == "v" or before == [self._words["version"]]
        if not named and (len(parts) == 2 or all(len(part) == 3 for part in parts[1:])):
            return None
        spelt = (self._digits(p) if p[0] == "0" else self._reading.cardinal(int(p)) for p in parts)
        said = f" {self._words['point']} ".join(spelt)
        unsaid = text[0] == "v" and before != [self._words["version"]]
        return f"{self._words['version']} {said}" if unsaid else said

    def _year(self, found: Match[str]) -> str | None:
        year = self._reading.year
        said = year(int(found["a"]))
        if found["decade"]:
            return re.sub(r"y$", "ie", said) + "s"
        # "In 1500 cases" is a count, and both readings of a round number are understood.
        cues = self._reading.before_years | {month.lower() for month in self._months}
        cued = not cues.isdisjoint(_words_before(found)[-1:])
        if not cued and (_counts(found) or not 1900 < int(found["a"]) < 2060):
            return None
        return f"{said} {self._words['to']} {year(int(found['b']))}" if found["b"] else said

    def _sign(self, found: Match[str]) -> str | None:
        sign, left = found[1], found.string[: found.start()]
        spaced = found[0] == f" {sign} "
        right = found.string[found.end() :]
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

    def _prefix(self, found: Match[str]) -> str:
        word = self._words["about" if found[0] in "~≈" else "number"]
        return "" if _words_before(found)[-1:] == word.split()[-1:] else f"{word} "

    def _address(self, found: Match[str]) -> str:
        address = found[0].partition("/")[0].replace("_", " ")
        return address.replace(".", f" {self._words['dot']} ").replace(
            "@", f" {self._words['at']} "
        )
