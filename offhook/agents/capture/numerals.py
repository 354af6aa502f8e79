"""A recogniser writes a number in digits or in words, as it pleases. This makes them all digits."""

import functools
import re

from num2words import num2words

from offhook.core.languages import spoken_forms
from offhook.core.languages.backchannels import HESITATION

_WRITTEN = re.compile(r"(\bpoint \w+\b(?= (?:thousand|million))|\bpoint\b|\d[\d,.:/-]*\w*)")
_FILLER = re.compile(rf"^\W*oh[,.!] |\b(?:{HESITATION.pattern})\b[,.]*")


def with_numerals(said: str) -> str:
    """In lower case, with no hesitations: "The twenty-first, um, at ten" is "the 21st, at 10"."""
    ordinals = _ordinals()
    text = _FILLER.sub("", said.lower())
    text = re.sub(
        r"\b(?:(?:twenty|thirty)[ -])?[a-z]+(?:st|nd|rd|th)\b",
        lambda found: ordinals.get(found[0].replace(" ", "-"), found[0]),
        text,
    )
    pieces = map(_from_words, _WRITTEN.split(text))
    return " ".join("".join(pieces).split())


def _from_words(text: str) -> str:
    if text[:1].isdecimal():
        return text
    numbers = spoken_forms.numbers(spoken_forms.words(text), spoken_forms.number_words("en"))
    for number in reversed(list(numbers)):
        text = text[: number.start] + " ".join(number.groups) + text[number.end :]
    return text


@functools.cache
def _ordinals() -> dict[str, str]:
    return {num2words(n, to="ordinal"): num2words(n, to="ordinal_num") for n in range(1, 32)}
