"""Cut a clause into spans that the model says in one go, and find each word's phonemes."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from offhook.tts.phonemes import PUNCTUATION, first_sentence, sounds_of

MAX_CHARACTERS = 300
MAX_PHONEMES = 340
"""With these, the text encoder's time and memory are bounded whatever the text."""

_BREAKS = (re.compile(rf".{{20,}}[{PUNCTUATION}]\S?\s", re.S), re.compile(r".+\s", re.S))
_CLOSING = re.compile(r"(?<=\S)[^\w\s]+(?!\S)")  # a quotation mark after a sentence's end
_NOT_SOUNDS = " ˈˌ" + PUNCTUATION


@dataclass(frozen=True)
class Span:
    end: int
    """The offset in the clause at which the next span starts."""
    phonemes: str
    words: list[tuple[int, int, int, int]]
    """Each word's start and end in the clause, then in `phonemes`. No words: nothing to say."""


def next_span(clause: str, start: int, language: str, limit: int = MAX_CHARACTERS) -> Span:
    """The sentence at `start`, or as much of a long one as fits, up to a comma if possible."""
    while True:
        text = "".join(map(_plain, clause[start : start + limit]))
        if start + limit < len(clause):
            text = next((found[0] for rule in _BREAKS if (found := rule.match(text))), text)
        phonemes, length = first_sentence(text, language)
        length = max(length, 1)
        if len(phonemes) <= MAX_PHONEMES or length == 1:
            break
        limit = length // 2
    if closing := _CLOSING.match(text, length):
        length = closing.end()
    written, alone = [], []
    for word in re.finditer(r"\S+", text[:length]):
        # Alone, punctuation would be read out by name.
        sounds = sounds_of(word[0].strip(PUNCTUATION + "\"'()"), language)
        if sounds or any(map(str.isalnum, word[0])):
            written.append((start + word.start(), start + word.end()))
            alone.append(sounds)
    places = _align(alone, phonemes)
    return Span(start + length, phonemes, [a + b for a, b in zip(written, places, strict=True)])


def _plain(char: str) -> str:
    """A space for what must not be said: controls, broken text, and pictures such as emoji."""
    kind = unicodedata.category(char)
    picture = (kind in ("So", "Sk", "Me") and char >= "\u2190") or char == "\ufe0f"
    return " " if picture or kind in ("Cc", "Cs", "Co", "Cn") else char


def _align(words: list[str], phonemes: str) -> list[tuple[int, int]]:
    """Where each word is in a sentence's phonemes, given how each sounds alone.

    Counting spaces would not do: espeak joins "in the" into one word, and "$2,500" is five.
    """
    expected = "".join(word + " " for word in words)
    place = [len(phonemes)] * (len(expected) + 1)
    for _, a, a_end, b, b_end in SequenceMatcher(None, expected, phonemes, False).get_opcodes():
        for n in range(a, a_end):
            place[n] = b + (n - a) * (b_end - b) // (a_end - a)
    starts = [place[n] for n in accumulate((len(word) + 1 for word in words), initial=0)]
    starts[0], starts[-1] = 0, len(phonemes)
    return [(a, a + len(phonemes[a:b].rstrip(_NOT_SOUNDS))) for a, b in pairwise(starts)]
