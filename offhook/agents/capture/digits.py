"""Strings of digits, phone numbers and amounts."""

import re
from decimal import Decimal

from offhook.agents.capture.edits import edited
from offhook.agents.capture.kind import (
    PERHAPS_MORE,
    UNFINISHED,
    WHOLE,
    Kind,
    is_question,
    says_more,
)
from offhook.agents.capture.numerals import with_numerals
from offhook.core.errors import Failure

_LOOKALIKES = {"o": "0", "won": "1", "to": "2", "too": "2", "for": "4", "ate": "8"}
_LOOKALIKE = re.compile(rf"(?:^|(?<=\d))[\s,.-]*\b({'|'.join(_LOOKALIKES)})\b(?=[\s,.-]*(?:\d|$))")
_RUN = re.compile(r"\d(?:(?:[\s,.:()/-]|and|then|dash)*\d)*")
_SECOND_THOUGHT = re.compile(r"\b(?:no|sorry|i mean|actually|wait|start again)\b")
_AMOUNT = re.compile(r"\d+(?:\.\d+)?")
_SCALES = {"k": 1000, "grand": 1000, "100": 100, "1000": 1000, "1000000": 1_000_000}
_CURRENCY = r"(?:dollars?|bucks|pounds?|quid|euros?)"


def _runs(said: str) -> list[str]:
    text = re.sub(r"\b(double|triple) o\b", r"\1 zero", said.lower())
    text = re.sub(r"\b(double|triple) (\d)", lambda m: m[2] * (2 + (m[1] == "triple")), text)
    text = _LOOKALIKE.sub(lambda found: f" {_LOOKALIKES[found[1]]}", with_numerals(text))
    return [re.sub(r"\D", "", run) for run in _RUN.findall(_SECOND_THOUGHT.split(text)[-1])]


class Digits(Kind):
    """A string of `length` digits, or of `length` to `longest`."""

    confirm = True
    expects = "digits"

    def __init__(self, length: int, longest: int | None = None) -> None:
        if not 1 <= length <= (longest := longest or length) <= Kind.max_keys:
            raise Failure(f"Digits takes lengths from 1 to {Kind.max_keys}, the shorter first")
        self._lengths = range(length, longest + 1)
        self.max_keys = longest
        count = f"{length} to {longest}" if longest > length else length
        self.help = f"I need {count} digit{'s' * (longest > 1)}. You can also use the keypad."

    def read(self, said: str) -> str | None:
        # "Oh, one, two" may begin with a zero, and "eight hundred five" may be 800 5.
        zeros = re.sub(r"(?i)^\W*oh\b", "zero", said), re.sub(r"(?i)\bhundred\b", "00", said)
        return next(filter(None, map(self._read, (said, *zeros))), None)

    def _read(self, said: str) -> str | None:
        runs = _runs(said)
        fitting = [run for run in runs if self._fits(run)]
        if len(set(fitting)) == 1:
            return fitting[0]
        return "".join(runs) if not fitting and self._fits("".join(runs)) else None

    def corrected(self, value: str, said: str) -> str | None:
        new = edited(value, said, lambda text: "".join(_runs(text)))
        return new if new and self._fits(new.lstrip("+")) else self.read(said)

    def spoken(self, value: str) -> str:
        digits = value.lstrip("+")
        groups = re.findall(r"\d{1,4}" if len(digits) % 4 == 0 else r"\d{4}$|\d{1,3}", digits)
        return "plus " * (digits != value) + ", ".join(" ".join(group) for group in groups)

    def judge(self, said: str) -> float | None:
        if not (digits := self.read(said) or "".join(_runs(said))):
            return None
        if self._is_whole(digits):
            return WHOLE
        return UNFINISHED if len(digits) < self._lengths[0] else PERHAPS_MORE

    def _fits(self, digits: str) -> bool:
        return len(digits) in self._lengths

    def _is_whole(self, digits: str) -> bool:
        return len(digits) == self._lengths[-1]


class PhoneNumber(Digits):
    """A phone number, for `call.ask`.

    In North America it has its area code. One that starts with "plus" keeps that.
    """

    def __init__(self, region: str | None = None) -> None:
        super().__init__(8, 15)
        self._north_american = region in (None, "US", "CA")
        self.max_keys = 15
        self.help = "Please include the area code. You can also use the keypad."

    def _read(self, said: str) -> str | None:
        if (digits := super()._read(said)) and re.search(r"\+|\bplus\b", said, re.IGNORECASE):
            return f"+{digits}"
        return digits if digits and (self._is_whole(digits) or not self._north_american) else None

    def _is_whole(self, digits: str) -> bool:
        if self._north_american:
            return bool(re.fullmatch(r"1?[2-9]\d{9}", digits))
        return bool(re.fullmatch(r"0\d{10}", digits))


class Amount(Kind):
    """Such as a sum of money. On the keypad, the star is its decimal point."""

    confirm = True
    help = "You can also use the keypad, with the star as the decimal point."

    def read(self, said: str) -> Decimal | None:
        text = "" if is_question(said) else with_numerals(said.replace("*", "."))
        text = re.split(r"\bnot (?=\W?\d)", _SECOND_THOUGHT.split(text)[-1])[0]
        text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
        text = re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)
        text = re.sub(r"(\d+ )?point ([\d ]*?\d)(?= 100|[^\d ]| \D|$)", _with_decimals, text)
        text = re.sub(r"(\d+) and a half", r"\1.5", text).replace("half a", "0.5")
        text = re.sub(r"\ba (?=grand|dollar|pound|euro)", "1 ", text)
        text = re.sub(
            rf"(\d+(?:\.\d+)?)(?: ?(k|grand)| ({'|'.join(_SCALES)}))\b",
            lambda found: f"{(Decimal(found[1]) * _SCALES[found[2] or found[3]]).normalize():f}",
            text,
        )
        sign = -1 if re.search(r"(?:minus |negative |(?<!\w)-)\W?\d", text) else 1
        match [Decimal(number) for number in _AMOUNT.findall(text)]:
            case [small] if re.search(r"\d ?(?:cents?|pence|p)\b|¢", text):
                return sign * small / 100
            case [number]:
                return sign * number
            case [whole, _] if cents := re.search(
                rf"\d (?:{_CURRENCY},? )?(?:and )?(\d\d?)\b", text
            ):
                return sign * (whole + Decimal(cents[1]).scaleb(-2))
        return None

    def guessed(self, said: str) -> bool:
        text = with_numerals(said)
        two_numbers = re.search(r"\d (?!100)\d", text)  # "twelve fifty" may be 12.50 or 1,250
        return bool(two_numbers) or says_more(re.sub(r"\d", " ", text)) or said.strip(" .") == "Oh"

    def spoken(self, value: Decimal) -> str:
        return f"{value:,}"


def _with_decimals(found: re.Match[str]) -> str:
    return f"{(found[1] or '0').strip()}.{found[2].replace(' ', '')}"


class Count(Amount):
    confirm = False
    expects = "digits"
    help = "You can also use the keypad."

    def read(self, said: str) -> Decimal | None:
        alone = _LOOKALIKES.get(said.lower().strip(" .!"))
        amount = super().read(alone or re.sub(r"(?i)\b(no|which|that|this) one\b", "", said))
        return amount if amount is not None and amount == amount.to_integral() else None
