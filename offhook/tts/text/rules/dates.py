"""Dates and times of day."""

import re
from re import Match

from offhook.tts.text.rules.matching import (
    DASH,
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

_HALF = r"[AaPp](?:\. ?[Mm]\b\.?|[Mm]\b)"
_TIME = rf"(?:[01]?\d|2[0-4])(?:\.[0-5]\d(?= ?{_HALF}| ?[-–])|(?::[0-5]\d){{0,2}})"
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
        return [
            rule(rf"(?P<y>{_YEAR})([-/])(?P<a>\d\d)\2(?P<b>\d\d)", self._numeric_date),
            rule(rf"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<y>{_YEAR}|\d\d)", self._full_date),
            rule(r"(?P<a>0?[1-9]|1[0-2])/(?P<y>20\d\d|[2-4]\d)", self._expiry),
            rule(
                r"(?P<a>\d\d?)/(?P<b>\d\d?)(?: ?[-–] ?(?P<c>\d\d?)/(?P<d>\d\d?))?", self._short_date
            ),
            rule(rf"{day}-(?P<month>{short}|May)-(?P<year>{_YEAR})", self._date),
            rule(rf"{month} {day}{last}{year}(?! ?{_HALF})", self._date),
            rule(rf"{day}{last} {month}{year}", self._date),
            rule(rf"(?P<month>{short})\.?(?= {_YEAR})", lambda found: self._months[found["month"]]),
            rule(rf"(?P<a>{weekday})\.? ?[-–] ?(?P<b>{weekday})", self._weekdays),
            rule(rf"(?P<a>{weekday})(?:\.(?=,| [\da-z]| {month}))?", self._weekday),
            rule(
                rf"(?:(?P<a>{_TIME}) ?(?P<a_half>{_HALF})? ?[-–] ?)?"
                rf"(?P<b>{_TIME})(?: ?(?P<b_half>{_HALF})| ?(?:h|hrs)\b)?"
                rf"(?: (?P<zone>{any_of(reading.zones)}))?",
                self._time,
            ),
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

    def _once(self, found: Match[str], said: str | None) -> str | None:
        """Without a second "the"."""
        the = self._words["the"]
        return said.removeprefix(f"{the} ") if said and word_before(found) == the else said

    def _numeric_date(self, found: Match[str]) -> str | None:
        return self._once(found, self._checked(int(found["b"]), int(found["a"]), found["y"]))

    def _full_date(self, found: Match[str]) -> str | None:
        if len(found["y"]) == 2 and "/" not in found[0] and not self._is_cued(found):
            return None  # a version or a sort code
        return self._once(found, self._in_figures(found["a"], found["b"], found["y"]))

    def _expiry(self, found: Match[str]) -> str | None:
        year = found["y"]
        on_card = len(found["a"]) == 2 and not self._cues.cards.isdisjoint(words_before(found))
        expires = any(re.match("exp|valid|venc|caduc", word) for word in words_before(found)[-4:])
        if len(year) == 2 and not (expires and (on_card or int(year) > 31)):
            return None
        month = self._reading.months[int(found["a"]) - 1]
        return self._reading.dated(month, self._reading.year(2000 + int(year[-2:]))).replace(
            ",", ""
        )

    def _is_cued(self, found: Match[str]) -> bool:
        word = word_before(found)
        weekday = word in map(str.lower, self._reading.weekdays)
        timed = re.match(r" (?:at|a las?) \d", after(found))
        event = not self._cues.events.isdisjoint(words_before(found))
        return bool(word in self._cues.dates or weekday or timed or event)

    def _short_date(self, found: Match[str]) -> str | None:
        """Without a year, the words around tell a date from a fraction or a score."""
        cues, a, b = self._cues, found["a"], found["b"]
        near = [*words_before(found)[-3:], word_after(found)]
        following = word_after(found)
        measured = following in self._reading.units and following not in ("in", "a")
        if measured or re.match(r'"| de |-[a-z]', after(found)) or following in cues.portions:
            return None
        if word_before(found) in cues.portions | cues.series:
            return None
        if word_before(found) not in cues.dates and not cues.scores.isdisjoint(near):
            return None
        no_fraction = not self._quantity(f"{a}/{b}") and b not in ("5", "10")
        listed = re.search(r"\d/\d\d?,? (?:\w+ )?\Z", before(found))
        listed = listed and not cues.dates.isdisjoint(words_before(found))
        if not (self._is_cued(found) or no_fraction or listed or "0" in (a[0], b[0])):
            return None
        said = self._in_figures(a, b)
        if said and found["c"]:
            end = self._in_figures(found["c"], found["d"])
            said = end and f"{said} {self._words['to']} {end}"
        return self._once(found, said)

    def _date(self, found: Match[str]) -> str | None:
        month = self._months[found["month"].rstrip(".")]
        if last := found.groupdict().get("last"):
            end = self._dated(int(last), month, found["year"])
            said = f"{self._dated(int(found['day']), month)} {self._words['to']} {end}"
        else:
            said = self._dated(int(found["day"]), month, found["year"])
        if word_before(found) == "the" and found[0][0].isdigit() and not self._reading.day_first:
            return None
        return self._once(found, said)

    def _weekdays(self, found: Match[str]) -> str:
        return f"{self._days[found['a']]} {self._words['to']} {self._days[found['b']]}"

    def _weekday(self, found: Match[str]) -> str | None:
        name = self._days[found["a"]]
        dated = re.match(rf"[,:]? (?:\d|(?:{any_of(self._months)})\b)", after(found))
        a_word = found["a"] in ("Sun", "Sat", "Wed", "Mon") or found["a"].islower()
        listed = any(word.title() in self._days for word in words_before(found)[-2:])
        listed |= bool(
            re.match(rf"(?:,| and| to| through) (?:{any_of(self._days)})\b", after(found))
        )
        if found["a"] == name or found["a"] in self._months:
            return None
        return name if dated or listed or not a_word else None

    def _time(self, found: Match[str]) -> str | None:
        if ":" not in found["b"] and not found["b_half"]:
            return None
        said = []
        for time, half in ((found["a"], found["a_half"]), (found["b"], found["b_half"])):
            if not time:
                continue
            hour, minute, second = map(int, re.split("[:.]", f"{time}:0:0")[:3])
            if time.isdigit() and not half:
                said.append(self._reading.cardinal(hour))
                continue
            said.append(self._reading.clock(hour, minute, (half or "")[:1].lower()))
            if second:
                said[-1] += f" {self._words['and']} {self._named(second, self._reading.units['s'])}"
        zone = f" {self._reading.zones[found['zone']]}" if found["zone"] else ""
        return f" {self._words['to']} ".join(said) + zone
