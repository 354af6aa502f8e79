"""What the caller's words say about whose turn it is."""

import re
from typing import Literal

from offhook.core.languages.table import Talk

Ending = Literal["complete", "unsure", "unfinished"]

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
# Recognisers spell a hum in countless ways: mm-hm, mhm, uh-huh, M.H.M., hmm, ah.
_HUM = re.compile(r"[mh]+|h?u+[hm]+(?:u+[hm]+)?|m+h?u+[hm]*|h?[aeo]+h+[am]*|e+r+m*|(?:h[ae])+h?")
_HESITATION = re.compile(r"u+[hm]+|e+r+m*|e+h+m*|h?m{2,}|hm")
_FULL_STOP = re.compile(r"[.!?。！？।؟][\"'”’)]*$")
_TRAILING_OFF = re.compile(r"(?:\.\.\.|[…,，、:;—–-])$")
_MAX_BACKCHANNEL = 6  # words
_WHOLE_NUMBER = 7  # digits in the shortest phone number


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def has_words(text: str) -> bool:
    """False for nothing, and for a hesitation alone."""
    return not all(_HESITATION.fullmatch(word) for word in _words(text))


def is_backchannel(text: str, talk: Talk, asked: bool) -> bool:
    """Whether words said over the agent leave it the turn. `asked`: it has just put a question."""
    if text.strip().casefold() in ("huh?", "eh?", "¿eh?"):  # a hum, but one that asks
        return False
    words = [word for word in _words(text) if not _HUM.fullmatch(word)]
    phrases = talk.backchannels - talk.answers if asked else talk.backchannels
    return len(words) <= _MAX_BACKCHANNEL and _made_of(words, phrases)


def _made_of(words: list[str], phrases: frozenset[str]) -> bool:
    return not words or any(
        " ".join(words[:count]) in phrases and _made_of(words[count:], phrases)
        for count in range(1, len(words) + 1)
    )


def ending(text: str, talk: Talk) -> Ending:
    """Whether the caller sounds finished. Recognisers put a full stop after almost anything, so
    the last words count for more than the punctuation."""
    text = text.rstrip()
    words = _words(text[-200:])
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
