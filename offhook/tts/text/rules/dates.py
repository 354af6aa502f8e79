"""Dates, months and days of the week."""

import re

from offhook.tts.text.rules.matching import DASH, Found, Rule, any_of, rule
from offhook.tts.text.rules.speller import Speller
from offhook.tts.text.rules.times import HALF

_BEFORE_A_TIME = re.compile(
    r",? (?:(?:at|a las?) (?:\d|noon)|in the (?:morning|afternoon)|works?\b"
    r"|(?:good|OK|okay|fine|better|convenient) for you)"
)
_YEAR = r"[12]\d{3}"


def _by_abbreviation(names: tuple[str, ...]) -> dict[str, str]:
    return {name[:size]: name for name in names for size in (3, 4, None)}


class Dates(Speller):
    def rules(self) -> list[Rule]:
        reading = self._reading
        self._months = _by_abbreviation(reading.months)
        self._days = _by_abbreviation(reading.weekdays) | {"Thurs": "Thursday"}
        short = any_of(self._months.keys() - set(reading.months))
        month = rf"(?P<month>{any_of(reading.months)}|(?:{short})\b\.?)"
        weekday, ordinal = any_of(self._days), any_of(reading.ordinal_suffixes)
        day = rf"(?P<day>3[01]|[12]\d|0?[1-9])(?:{ordinal})?"
        last = rf"(?:{DASH}(?P<last>3[01]|[12]\d|0?[1-9])(?:{ordinal})?)?"
        year = rf"(?:,? (?P<year>{_YEAR}))?"
        self._whole_dates = [
            rule(rf"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<y>{_YEAR}|\d\d)", self._full_date),
            rule(rf"{month} {day}{last}{year}(?! ?{HALF})", self._date),
            rule(rf"{day}{last} {month}{year}", self._date),
        ]
        name = rf"(?:{any_of(self._months)})\b\.?"
        date = rf"\d\d?/\d\d?/\d{{2,4}}|(?:{name} \d\d?|\d\d? {name})(?:,? {_YEAR})?"
        return [
            rule(rf"(?P<a>{date}) ?[-–] ?(?P<b>{date})", self._period),
            *self._whole_dates,
            rule(rf"(?P<y>{_YEAR})([-/])(?P<a>\d\d)\2(?P<b>\d\d)", self._numeric_date),
            rule(r"(?P<a>0?[1-9]|1[0-2])/(?P<y>20\d\d|[2-4]\d)", self._expiry),
            rule(
                r"(?P<a>\d\d?)/(?P<b>\d\d?)(?: ?[-–] ?(?P<c>\d\d?)/(?P<d>\d\d?))?", self._short_date
            ),
            rule(rf"{day}-(?P<month>{short}|May)-(?P<year>{_YEAR})", self._date),
            (re.compile(rf"\b(?P<month>{short})\b(?:\.(?= [\da-z]))?"), self._month),
            rule(rf"(?P<a>{weekday})\.? ?[-–] ?(?P<b>{weekday})", self._weekdays),
            rule(rf"(?P<a>{weekday})(?:\.(?=,| [\da-z]| {month}))?", self._weekday),
        ]

    def _dated(self, day: int, month: str, year: str | None = None) -> str:
        said = self._reading.date(day, month)
        if not year:
            return said
        century = 2000 if len(year) == 2 and year[0] == "0" else 0
        return self._reading.dated(said, self._reading.year(century + int(year)))

    def _in_figures(self, first: str, second: str, year: str | None = None) -> str | None:
        """In the region's order, unless only the other order makes a date."""
        month, day = int(first), int(second)
        if month > 12 or (self._reading.day_first and day <= 12):
            month, day = day, month
        return self._checked(day, month, year)

    def _checked(self, day: int, month: int, year: str | None) -> str | None:
        valid = 1 <= month <= 12 and 1 <= day <= 31
        return self._dated(day, self._reading.months[month - 1], year) if valid else None

    def _once(self, found: Found, said: str | None) -> str | None:
        """Without a second "the"."""
        the = self._words["the"]
        return said.removeprefix(f"{the} ") if said and found.word_before == the else said

    def _numeric_date(self, found: Found) -> str | None:
        return self._once(found, self._checked(int(found["b"]), int(found["a"]), found["y"]))

    def _full_date(self, found: Found) -> str | None:
        if len(found["y"]) == 2 and "/" not in found[0] and not self._is_cued(found):
            return None  # a version or a sort code
        return self._once(found, self._in_figures(found["a"], found["b"], found["y"]))

    def _period(self, found: Found) -> str | None:
        ends = [
            said
            for end in (found["a"], found["b"])
            for pattern, say in self._whole_dates
            if (date := pattern.fullmatch(end)) and (said := say(Found(date)))
        ]
        return self._range(*ends) if len(ends) == 2 else None

    def _month(self, found: Found) -> str | None:
        """Jan is also a name, and "mar" a word."""
        cued = found.word_before in ("in", "mid", "early", "late", "until", "since", "through")
        dated = re.match(rf" {_YEAR}\b", found.after)
        return self._months[found["month"]] if cued or dated else None

    def _expiry(self, found: Found) -> str | None:
        year = found["y"]
        on_card = len(found["a"]) == 2 and not self._cues.cards.isdisjoint(found.words_before)
        expires = any(re.match("exp|valid|venc|caduc", word) for word in found.words_before[-4:])
        if len(year) == 2 and not (expires and (on_card or int(year) > 31)):
            return None
        month = self._reading.months[int(found["a"]) - 1]
        said = self._reading.dated(month, self._reading.year(2000 + int(year[-2:])))
        return said.replace(",", "")

    def _is_cued(self, found: Found) -> bool:
        """Whether the words around call for a date."""
        cues, word, earlier = self._cues, found.word_before, set(found.words_before)
        weekday = word in map(str.lower, self._reading.weekdays)
        if word in cues.dates or weekday or _BEFORE_A_TIME.match(found.after):
            return True
        if earlier & cues.portions - {"of"}:
            return False
        linked = word in cues.links | cues.events or found.before.endswith((": ", ", "))
        listed = re.search(r"\d/\d\d?,? (?:\w+ )?\Z", found.before)
        listed = listed if earlier & (cues.dates | cues.towards) else None
        offered = found.words_before[-2:] in (["how", "about"], ["what", "about"])
        return offered or word in cues.towards or bool(linked and (listed or earlier & cues.events))

    def _is_ratio(self, found: Found) -> bool:
        """Whether the words around call for a fraction or a score."""
        cues, word, following = self._cues, found.word_before, found.word_after
        unit = following in self._reading.units and following != "in"
        if unit or following in cues.portions or re.match(r'"| de |-[a-z]| ?[+*=×]', found.after):
            return True
        scored = not cues.scores.isdisjoint([*found.words_before[-3:], following])
        indefinite = word == "a" and word in cues.articles  # "a 5/1 loan"
        return word in cues.series or indefinite or (scored and word not in cues.dates)

    def _short_date(self, found: Found) -> str | None:
        """Without a year, only the words around tell a date from a fraction or a score."""
        a, b = found["a"], found["b"]
        no_ratio = not self._quantity(f"{a}/{b}") and not (b in ("5", "10") and int(a) <= int(b))
        padded = "0" in (a[0], b[0])
        if self._is_ratio(found) or not (no_ratio or padded or self._is_cued(found)):
            return None
        said = self._in_figures(a, b)
        if said and found["c"]:
            end = self._in_figures(found["c"], found["d"])
            said = end and self._range(said, end)
        return self._once(found, said)

    def _date(self, found: Found) -> str | None:
        month = self._months[found["month"].rstrip(".")]
        if last := found.get("last"):
            end = self._dated(int(last), month, found["year"])
            said = self._range(self._dated(int(found["day"]), month), end)
        else:
            said = self._dated(int(found["day"]), month, found["year"])
        if found.word_before == "the" and found[0][0].isdigit() and not self._reading.day_first:
            return None
        return self._once(found, said)

    def _weekdays(self, found: Found) -> str:
        return self._range(self._days[found["a"]], self._days[found["b"]])

    def _weekday(self, found: Found) -> str | None:
        short = found["a"]
        if short == self._days[short] or short in self._months:
            return None
        if short in ("Sun", "Sat") or short.islower():  # these are words too
            names = any_of([*self._days, *self._months])
            dated = re.match(rf"(?:[,:]| and| &| or| to)? (?:\d|(?:{names})\b)", found.after)
            listed = any(word.title() in self._days for word in found.words_before[-2:])
            cued = found.word_before in self._cues.dates or found[0].endswith(".")
            if not (dated or listed or cued):
                return None
        return self._days[short]
