"""Dates, and times of day."""

import re
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Literal

from offhook.agents.capture.kind import UNFINISHED, WHOLE, Kind
from offhook.agents.capture.numerals import with_numerals
from offhook.core.languages.en_reading import READING

Tense = Literal["future", "past", "birth"]

_MONTHS = [name.lower() for name in READING.months]
_MONTH = re.compile(rf"\b(?:{'|'.join(f'{m}|{m[:3]}' for m in _MONTHS)}|sept)\b(?! (?:i|be)\b)")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NEAR = {"day after tomorrow": 2, "tomorrow": 1, "day before yesterday": -2, "yesterday": -1}
_NEAR |= {"today": 0, "tonight": 0}
_REFUSED = re.compile(r"\bnot (?:the |on |at )?\w+(?:,| but\b)|,? \bnot (?:the |on |at )?\w+\W*$")
_SECOND_THOUGHT = re.compile(r"\b(?:no|sorry|i mean|actually)\b")
_HALF_OF_DAY = re.compile(
    r"(?:(?<=\d)|(?<=\d )|(?<=clock )|^\W*(?:it's )?)([ap])\.? ?m\b"
    r"|(?<!good )\b(?:(morning)|(afternoon|evening|(?:to)?night))"
)
_CLOCK = re.compile(r"\bat \d.*|\d+(?::\d\d)? ?[ap]\.?m\b")


def _meant(said: str) -> str:
    return _REFUSED.sub(" ", _SECOND_THOUGHT.split(with_numerals(said))[-1])


class Date(Kind):
    """One that lacks its year is the nearest in its `tense`. A date of birth must have one."""

    confirm = True
    max_keys = 8

    def __init__(self, today: date, tense: Tense = "future", day_first: bool = False) -> None:
        self._today, self._tense, self._day_first = today, tense, day_first
        self._step = 1 if tense == "future" else -1
        order = "day, month" if day_first else "month, day"
        self.help = f"Please say the {order} and year, or key them in as 8 digits."

    def read(self, said: str) -> date | None:
        return self.corrected(None, said)

    def corrected(self, value: date | None, said: str) -> date | None:
        text = _CLOCK.sub("", _meant(said))
        if not (_MONTH.search(text) or re.search(r"\d(?!\d* (?:day|week))", text)):
            return self._relative(text)
        year, month, day = self._parts(text)
        with suppress(ValueError, OverflowError):
            if value:
                return date(year or value.year, month or value.month, day or value.day)
            if year and month and day:
                found = date(year, month, day)
            elif day and not year and self._tense != "birth":
                days = (self._today + timedelta(self._step * n) for n in range(4 * 366))
                fitting = (d for d in days if d.day == day and month in (0, d.month))
                found = next(fitting, date.min)
            else:
                return None
            named = [n for n, name in enumerate(_WEEKDAYS) if name in text]
            return found if found != date.min and named in ([], [found.weekday()]) else None
        return None

    def guessed(self, said: str) -> bool:
        return not self._parts(_meant(said))[0]

    def spoken(self, value: date) -> str:
        month = READING.months[value.month - 1]
        day = f"{value.day} {month}" if self._day_first else f"{month} {value.day},"
        weekday = "" if self._tense == "birth" else f"{_WEEKDAYS[value.weekday()].title()}, "
        return f"{weekday}{day} {value.year}"

    def judge(self, said: str) -> float | None:
        year, month, day = self._parts(_meant(said))
        if self.read(said):
            return WHOLE if year and year % 100 not in (19, 20) else None  # or half of "nineteen…"
        return UNFINISHED if month or day else None

    def _relative(self, text: str) -> date | None:
        if self._tense == "birth":
            return None
        if span := re.search(r"\b(\d{1,3}|a) (day|week)s?\b( ago)?", text):
            days = (1 if span[1] == "a" else int(span[1])) * (7 if span[2] == "week" else 1)
            start = self._relative(text.replace(span[0], "")) or self._today  # "from Friday"
            return start + timedelta(-days if span[3] else days)
        if named := [n for n, name in enumerate(_WEEKDAYS) if name in text]:
            step = -1 if "last" in text else self._step
            days = (step * (named[0] - self._today.weekday()) - 1) % 7 + 1
            if "next week" in text:
                days, step = 7 - self._today.weekday() + named[0], 1
            elif days == 1 and re.search(r"\b(?:next|last) \w+day", text):
                days = 8  # they would have said "tomorrow" or "yesterday"
            return self._today + timedelta(step * days) if len(named) == 1 else None
        near = next((days for name, days in _NEAR.items() if name in text), None)
        return None if near is None else self._today + timedelta(near)

    def _parts(self, text: str) -> tuple[int, int, int]:
        """The year, the month and the day. Zero is not given."""
        text = _CLOCK.sub("", text)
        numbers, month = re.findall(r"\d+", text), 0
        if name := _MONTH.search(text):
            month = [each[:3] for each in _MONTHS].index(name[0][:3]) + 1
        elif len(numbers) == 3 and len(numbers[0]) == 4:
            return int(numbers[0]), int(numbers[1]), int(numbers[2])
        elif not (len(numbers) == 1 and re.fullmatch(r"(?:19|20)\d\d|\d\d?", numbers[0])):
            if len(numbers) == 1 or (len(numbers) > 5 and len("".join(numbers)) in (6, 8)):
                digits = "".join(numbers)
                numbers = [digits[:2], digits[2:4], digits[4:]] if len(digits) in (4, 6, 8) else []
            if len(numbers) < 2:
                return 0, 0, 0
            month = int(numbers.pop(self._day_first)) or 13
        day = int(numbers.pop(0)) if numbers and len(numbers[0]) <= 2 else 0
        return self._year("".join(numbers)), month, day

    def _year(self, digits: str) -> int:
        if len(digits) != 2:
            return int(digits) if len(digits) == 4 else -1 if digits else 0
        latest = self._today.year + (50 if self._tense == "future" else 0)
        return latest - (latest - int(digits)) % 100


class Time(Kind):
    """Without "AM" or "PM", an hour is taken to lie from 7 in the morning to 6 in the evening."""

    confirm = True
    max_keys = 4
    help = "Please say a time such as 2:30 PM, or key it in as 4 digits on the 24-hour clock."

    def read(self, said: str) -> time | None:
        text = re.sub(r"\b(?:12 )?(?:noon|midday)", "12 pm", _meant(said))
        text = re.sub(r"\b(?:12 )?midnight", "12 am", text)
        text = text.replace("quarter", "15").replace("half past", "half").replace("half", "30 past")
        if near := re.search(
            r"\b(\d\d?) (?:minutes )?(?:(past|after)|to|till|before) (\d\d?)\b", text
        ):
            hour, minute = int(near[3]), int(near[1]) * (1 if near[2] else -1)
        elif clock := re.fullmatch(r"\D*(\d\d?)(?:[:.\s-]?(0 \d|\d\d)| 100)?\D*", text):
            hour, minute = int(clock[1]), int((clock[2] or "0").replace(" ", ""))
        else:
            return None
        if hour > 23 or abs(minute) > 59:
            return None
        afternoon = _is_afternoon(text, hour)
        military = afternoon is None and re.search(r"\b0\d[:.]?\d\d|^\d{4}$", text)
        if 1 <= hour <= 12 and not military:
            hour = hour % 12 + 12 * (not 7 <= hour <= 11 if afternoon is None else afternoon)
        return time(*divmod((hour * 60 + minute) % (24 * 60), 60))

    def guessed(self, said: str) -> bool:
        value, text = self.read(said), _meant(said)
        stated = _HALF_OF_DAY.search(text) or re.search(
            r"\bnoon|mid|\b0\d[:.]?\d\d|\b1[3-9]:|^\d{4}$", text
        )
        return value is not None and not stated

    def corrected(self, value: time, said: str) -> time | None:
        new, afternoon = self.read(said), _is_afternoon(_meant(said), value.hour % 12 or 12)
        if (
            new is not None
            and self.guessed(said)
            and (new.hour - value.hour) % 12 in (0, 1, 2, 10, 11)
        ):
            hour = min((new.hour % 12, new.hour % 12 + 12), key=lambda h: abs(h - value.hour))
            return new.replace(hour=hour)  # in the same part of the day
        if new is None and afternoon is not None:
            return value.replace(hour=value.hour % 12 + 12 * afternoon)
        return new

    def spoken(self, value: time) -> str:
        minutes = f":{value.minute:02}" if value.minute else ""
        return f"{value.hour % 12 or 12}{minutes} {'PM' if value.hour >= 12 else 'AM'}"

    def judge(self, said: str) -> float | None:
        return WHOLE if self.read(said) is not None and not self.guessed(said) else None


def _is_afternoon(text: str, hour: int) -> bool | None:
    if not (half := _HALF_OF_DAY.search(text)):
        return None
    small_hours = "night" in half[0] and (hour == 12 or hour < 5)
    return half[1] == "p" or (bool(half[3]) and not small_hours)
