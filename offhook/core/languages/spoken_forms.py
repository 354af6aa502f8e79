"""Reads a text as words, numbers and spelt letters, so that ways to say one thing compare equal.

"4711", "four seven double one" and "forty-seven eleven" are one number. "S M I T H" and "sierra
mike india tango hotel" are one word.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from num2words import num2words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese characters
# Accents, and the vowel signs of Arabic, Hebrew and India's scripts, which `\w` does not match.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
_LETTER = rf"[^\W\d_{_UNSPACED}]"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|(\d+|{_LETTER}(?:{_LETTER}|[{_MARKS}])*)")
_HAN, _HANGUL = "〇零一幺二两三四五六七八九", "공영일이삼사오육칠팔구"
_DIGITS = str.maketrans(
    _HAN + _HANGUL + "十百千万십백천만", "0011223456789" + "00123456789" + " " * 8
)
# Alone, each of these is also part of many words and names, so only a run of them is a number.
_NUMERALS = re.compile(
    rf"[{_HAN}](?:[十百千万、，, -]*[{_HAN}])+|\b[{_HANGUL}](?:[십백천만]*[{_HANGUL}]){{2,}}"
)
_SCALES = (100, 1_000, 1_000_000)
_MORE_NAMES = {  # that num2words lacks
    "en": {"oh": 0, "nought": 0},
    "hi": {"शून्य": 0, "एक": 1, "दो": 2, "तीन": 3, "चार": 4, "पाँच": 5, "पांच": 5}
    | {"छह": 6, "छः": 6, "सात": 7, "आठ": 8, "नौ": 9},
}
_REPEATS = {"double": 2, "triple": 3, "treble": 3}
_LINKS = {"and", "y", "et", "und", "e", "dash", "hyphen", "point", "dot", "then"}
_LONGEST_NUMBER = 4  # words, as in "quatre-vingt-dix-sept"
ALPHABET = frozenset(
    "alfa alpha bravo charlie delta echo foxtrot golf hotel india juliet juliett kilo lima mike "  # noqa: SIM905
    "november oscar papa quebec romeo sierra tango uniform victor whiskey xray yankee zulu".split()
)


class TextWord(NamedTuple):
    text: str
    """In lower case, with no accents, and with ASCII digits."""
    start: int
    end: int


class Number(NamedTuple):
    groups: list[str]
    """The digits of each of the numbers that follow one another here."""
    start: int
    end: int

    @property
    def digits(self) -> str:
        return "".join(self.groups)


def words(text: str) -> list[TextWord]:
    """A script that has no spaces is read as overlapping pairs of characters."""
    text = _NUMERALS.sub(lambda match: match[0].translate(_DIGITS), text)
    spans = (match.span(match.lastindex or 0) for match in _WORD.finditer(text))
    return [TextWord(_plain(text[start:end]), start, end) for start, end in spans]


@functools.lru_cache(64)
def number_words(language: str) -> dict[str, int]:
    """Each written without its spaces and hyphens. Empty for a language that is not known."""

    def name(value: int) -> str:
        return "".join(word.text for word in words(num2words(value, lang=language)))

    found = dict(_MORE_NAMES.get(language, {}))
    with suppress(NotImplementedError):
        found |= {name(value): value for value in (*_SCALES, *range(100), *range(200, 1_000, 100))}
        for scale in _SCALES:  # which may have other forms within a number, as "ciento" for "cien"
            found.setdefault(name(2 * scale).removeprefix(name(2)), scale)
        first = words(num2words(102, lang=language))[0].text
        found.setdefault(first.removesuffix(name(2)), 100)
    return found


def numbers(text: Sequence[TextWord], names: Mapping[str, int]) -> Iterator[Number]:
    """`names` is from `number_words`."""
    groups: list[str] = []
    at = start = end = 0
    while at < len(text):
        values, count = _values(text[at : at + _LONGEST_NUMBER], names)
        if values:
            start, end = start if groups else text[at].start, text[at + count - 1].end
            for value in values:
                _extend(groups, value)
        elif groups and text[at].text not in _LINKS:
            yield Number(groups, start, end)
            groups = []
        at += count
    if groups:
        yield Number(groups, start, end)


def spelt(text: Sequence[TextWord]) -> Iterator[TextWord]:
    """Each run of two or more letters, as one word."""
    run: list[TextWord] = []
    at = 0
    while at <= len(text):
        word, after = text[at : at + 1], [each.text for each in text[at + 1 : at + 3]]
        if word and word[0].text in _REPEATS and after and _is_letter(after[0]):
            run.append(word[0]._replace(text=after[0] * (_REPEATS[word[0].text] - 1)))
        elif word and (word[0].text in ALPHABET or _is_letter(word[0].text)):
            at += 3 if after == ["as", "in"] else 2 if after[:1] == ["for"] else 0  # "S for sugar"
            run.append(TextWord(word[0].text[0], word[0].start, text[min(at, len(text) - 1)].end))
        else:
            if len(run) > 1:
                yield TextWord("".join(letter.text for letter in run), run[0].start, run[-1].end)
            run = []
        at += 1


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.isalpha()


def _plain(word: str) -> str:
    if word.isdecimal():
        return "".join(str(int(digit)) for digit in word)
    letters = unicodedata.normalize("NFKD", word.casefold())
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))


def _values(text: Sequence[TextWord], names: Mapping[str, int]) -> tuple[list[int | str], int]:
    """What the first words stand for, and how many they are. Digits stay text, for their zeros."""
    first = text[0].text
    if first.isdecimal():
        return [first], 1
    if first in _REPEATS and len(text) > 1:
        values, _ = _values(text[1:2], names)
        return ([str(values[0]) * _REPEATS[first]], 2) if values else ([], 1)
    for count in range(len(text), 0, -1):
        name = "".join(word.text for word in text[:count])
        if name in names and text[count - 1].end - text[0].start < len(name) + count:  # no comma
            return [names[name]], count
    return _compound(first, names), 1


def _compound(word: str, names: Mapping[str, int]) -> list[int | str]:
    """The numbers that are written as this one word, as in German and Italian, if any."""
    parts: list[int | str] = []
    at = 0
    while at < len(word):
        starts = (at, at - 1) if at else (0,)  # two parts may share a vowel: "centotto"
        spans = ((start, start + size) for start in starts for size in range(24, 2, -1))
        if not (span := next((each for each in spans if word[slice(*each)] in names), None)):
            return []
        parts.append(names[word[slice(*span)]])
        at = span[1]
    return parts


def _extend(groups: list[str], value: int | str) -> None:
    """The words "four", "thousand", "seven hundred" and "eleven" make one group."""
    last = int(groups[-1]) if groups and len(groups[-1]) < 10 else 0
    if isinstance(value, str) or not (last and value):
        groups.append(str(value))
    elif value in _SCALES and last % value:
        groups[-1] = str(last + last % value * (value - 1))
    elif last >= 100 and last % 10 ** len(str(value)) == 0:
        groups[-1] = str(last + value)
    else:
        groups.append(str(value))
