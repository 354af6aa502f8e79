"""What was said while recording was paused, and where a later text says it again.

Whole numbers in words are tested in English, Spanish, French, German, Italian and Portuguese, and
single digits in Hindi and all of num2words' languages. Chinese, Japanese and Korean numerals count
too.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

from offhook.core.languages import spoken_forms
from offhook.core.languages.spoken_forms import TextWord
from offhook.records.common_words import COMMON, REPLIES

HIDDEN = "[not recorded]"

_RUN = 3  # digits or spelt letters in a row that give a secret away
_PIN = 6  # digits; of a number this short, two in a row do
_STEM = 4  # letters of a word that is also looked for as the start of another
_LONG = 6  # and of one that is looked for anywhere
_LONGEST = 24
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_POINTED_AT = re.compile(r"""(?:\b(?:is|was|es)|[:"“«])\s*$""")
_INTRODUCED = re.compile(
    r"\b(?:pass ?(?:word|code|phrase)|word|phrase|answer|clave|contraseña)"
    r"(?:\s+(?:is|was|es)\b|:)[\s:,]*([^.,;!?]+)",
    re.IGNORECASE,
)
_SYMBOL = re.compile(r"[!#$%&*+<=>?@\\^_|~]")

Span = tuple[int, int]


class Secrets:
    """It errs towards finding too much: that costs some words of a record, and not a password."""

    def __init__(self) -> None:
        self._names = dict(spoken_forms.number_words("en"))
        self._public = set(COMMON)
        self._runs: set[str] = set()  # of digits, and of the letters of `_words`
        self._short: set[str] = set()  # numbers that must match whole
        self._words: set[str] = set()
        self._lengths: set[int] = set()  # of `_words`
        self._proper: set[str] = set()  # common words used as names, such as Will, as written
        self._literal: set[str] = set()  # passwords whose symbols split them into mere letters
        self._keyed = ""  # the caller's last digits, since a number may come over several turns
        self.mask = functools.lru_cache(4096)(self._mask)  # each request repeats the history

    def __bool__(self) -> bool:
        return bool(self._runs or self._short or self._words or self._proper or self._literal)

    def add_language(self, language: str) -> None:
        """Know the words for numbers in this language too."""
        self._names |= spoken_forms.number_words(language)
        if language == "en":  # in others it is a common word
            self._names["o"] = 0

    def allow(self, texts: Iterable[str]) -> None:
        """The record holds these already, so their words are ordinary ones in this call."""
        self._public.update(word.text for text in texts for word in spoken_forms.words(text))

    def from_caller(self, text: str, final: bool = True) -> None:
        found = spoken_forms.words(text)
        numbers = list(spoken_forms.numbers(found, self._names))
        if not (self.from_data(text) or numbers):  # so the answer is a word that was used before
            self._keep(word.text for word in found if word.text not in COMMON)
        if final:  # a password may be made of everyday words
            phrases = map(spoken_forms.words, _INTRODUCED.findall(text))
            self._keep("".join(word.text for word in phrase) for phrase in phrases)
            if len(found) == 1 and found[0].text not in REPLIES:
                self._keep([found[0].text])
        for number in numbers:
            if len(number.digits) == 1 and (len(found) == 1 or text[number.start].isdecimal()):
                self._short.add(number.digits)
            if final:
                self._keyed = self._keyed[1 - _RUN :] + number.digits
                self._runs |= _runs(self._keyed, _RUN)

    def from_data(self, text: str) -> bool:
        """Any unusual word of it may be the secret. Returns whether there was one."""
        unusual = [word.text for word in self._read(text) if word.text not in self._public]
        return self._keep(unusual)

    def from_agent(self, text: str) -> None:
        """It mostly asks for secrets, so only names, codes and what it spells out count."""
        self._keep(
            word.text
            for word in self._read(text)
            if word.text not in self._public
            and (
                re.search(r"[\d_@]", text[max(0, word.start - 1) : word.end + 1])
                or not text[word.start : word.end].islower()
                or _POINTED_AT.search(text[max(0, word.start - 8) : word.start])
            )
        )

    def found_in(self, text: str) -> bool:
        return self.mask(text) != text

    def _read(self, text: str) -> list[TextWord]:
        """Keep the numbers, spelt words and names of a text, and return its words."""
        self.mask.cache_clear()
        found = spoken_forms.words(text)
        for number in spoken_forms.numbers(found, self._names):
            self._runs |= _runs(number.digits, _RUN)
            if len(number.digits) <= _PIN:
                self._short |= _runs(number.digits, 2)
        for token in text.split():
            bare = token.strip("\"'“”().,;:")
            if len(bare) >= _STEM and _SYMBOL.search(bare.rstrip("!?")):
                self._literal.add(max(bare.rstrip("!?"), bare[:_STEM], key=len))
        # The ends of a spelt word may be an "a", or the "s" of "it's".
        for letters, _, _ in spoken_forms.spelt(found):
            self._keep(each for each in (letters, letters[1:], letters[:-1]) if len(each) >= _RUN)
        for before, word in itertools.pairwise(found):
            written, gap = text[word.start : word.end], text[before.end : word.start]
            if word.text in COMMON and written.istitle() and written[1:] and gap == " ":
                self._proper.add(written)
        return found

    def _keep(self, words: Iterable[str]) -> bool:
        kept = {
            word[:_LONGEST]
            for word in words
            if len(word) > 1 and not word.isdecimal() and word not in self._names
        }
        self._words |= kept
        self._lengths |= {len(word) for word in kept if len(word) >= _STEM}
        self._runs.update(run for word in kept for run in _runs(word, _RUN))
        return bool(kept)

    def _mask(self, text: str) -> str:
        # A tool's arguments are JSON, whose escapes would split a word.
        plain = _ESCAPE.sub(lambda it: chr(int(it[1], 16)) if it[1] else " ", text)
        found = spoken_forms.words(plain)
        spans = sorted([*self._numbers_in(found), *self._words_in(plain, found)])
        if not spans:
            return text
        marked, at = "", 0
        for start, end in spans:
            marked += plain[at:start] + "\0"
            at = max(at, end)
        secret = r"[\w.@+-]*\0(?:(?:[\w.@+-]*|,? )\0)*(?:[\w.@+-]*\w)?"  # a whole address or code
        return re.sub(rf"(?<![\w.@+-]){secret}", HIDDEN, marked + plain[at:], flags=re.ASCII)

    def _numbers_in(self, found: list[TextWord]) -> Iterator[Span]:
        numbers = list(spoken_forms.numbers(found, self._names))
        # "The first is 4, the next is 7, and the last two are 1."
        scattered = "".join(number.digits for number in numbers if len(number.digits) < _RUN)
        dictated = _runs(scattered, _RUN) & self._runs
        for number in numbers:
            if (
                _runs(number.digits, _RUN) & self._runs
                or {number.digits, *number.groups} & self._short
                or (dictated and len(number.digits) < _RUN)
            ):
                yield number.start, number.end

    def _words_in(self, text: str, found: list[TextWord]) -> Iterator[Span]:
        for word in found:
            if word.text in self._words or text[word.start : word.end] in self._proper:
                yield word.start, word.end
        for literal in self._literal:
            if literal in text:
                yield from (match.span() for match in re.finditer(re.escape(literal), text))
        for word in spoken_forms.spelt(found):
            if word.text in self._words or _runs(word.text, _RUN) & self._runs:
                yield word.start, word.end
        # Without the spaces, "sword fish" and "adalovelace" are found too.
        letters = "".join(word.text for word in found)
        owners = [word for word in found for _ in word.text]
        for size in self._lengths:
            for at in range(len(letters) - size + 1):
                if letters[at : at + size] in self._words:
                    begins_word = at == 0 or owners[at] is not owners[at - 1]
                    if begins_word or size >= _LONG:
                        yield owners[at].start, owners[at + size - 1].end


def _runs(text: str, size: int) -> set[str]:
    return {text[at : at + size] for at in range(len(text) - size + 1)}
