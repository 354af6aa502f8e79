"""What the caller's words say about whose turn it is."""

import re
from typing import Literal

from offhook.core.languages.table import Talk

Ending = Literal["complete", "unsure", "unfinished"]

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_HESITATION = re.compile(r"u+[hm]+|e+r+m*|e+h+m*|h?m{2,}|hm")
_FULL_STOP = re.compile(r"[.!?。！？।؟][\"'”’)]*$")
_TRAILING_OFF = re.compile(r"(?:\.\.\.|[…,，、:;—–-])$")
_WHOLE_NUMBER = 7  # digits in the shortest phone number


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def has_words(text: str) -> bool:
    """False for nothing, and for a hesitation alone."""
    return not all(_HESITATION.fullmatch(word) for word in words_of(text))


def ending(text: str, talk: Talk) -> Ending:
    """Whether the caller sounds finished. Recognisers put a full stop after almost anything, so
    the last words count for more than the punctuation."""
    text = text.rstrip()
    words = words_of(text[-200:])
    if not words:
        return "unsure"
    tails = {" ".join(words[-count:]) for count in range(1, 5)}
    if (
        _HESITATION.fullmatch(words[-1])
        or _TRAILING_OFF.search(text)
        or tails & talk.unfinished
        or (tails & talk.weak and not text.endswith("?"))
        or _half_a_number(text, words, talk)
    ):
        return "unfinished"
    return "complete" if _FULL_STOP.search(text) else "unsure"


def _half_a_number(text: str, words: list[str], talk: Talk) -> bool:
    """Three digits or more, but too few for a phone number, and not a price or a time."""
    if re.search(r"[$€£]\s?[\d.,]+\W*$|\d[:.]\d\d\W*$|\d,\d{3}\W*$|%\W*$", text):
        return False
    digits = 0
    for word in reversed(words):
        if not (word.isdecimal() or word in talk.digits):
            break
        digits += len(word) if word.isdecimal() else 1
    return 3 <= digits < _WHOLE_NUMBER
