"""The end of a turn by punctuation and a table of last words, where no model has been trained."""

import re
from collections.abc import Sequence

from offhook.core.languages.backchannels import HESITATION, words_of
from offhook.core.languages.table import Language
from offhook.runtime.turns.words import has_words

COMPLETE, UNSURE, UNFINISHED = 0.9, 0.5, 0.005

_FULL_STOP = re.compile(r"[.!?。！？।؟][\"'”’)]*$")
_TRAILING_OFF = re.compile(r"(?:\.\.\.|[…,，、:;—–-])$")
_WHOLE_NUMBER = 7  # digits in the shortest phone number


def end_probability(text: str, language: Language, alternatives: Sequence[str] = ()) -> float:
    """Whether the caller sounds finished. Recognisers put a full stop after almost anything, so
    the last words count for more than the punctuation."""
    if any(end_probability(other, language) == UNFINISHED for other in alternatives):
        return UNFINISHED
    text = text.rstrip()
    words = words_of(text[-200:])
    if not words:
        return UNSURE
    tails = {" ".join(words[-count:]) for count in range(1, 5)}
    if (
        HESITATION.fullmatch(words[-1])
        or _TRAILING_OFF.search(text)
        or tails & language.talk.unfinished
        or (
            tails & language.talk.weak
            and not (tails & language.talk.whole or _asks_what(text, words, language))
        )
        or _half_a_number(text, words, language)
    ):
        # One word alone is more likely a short answer, such as "two" written as "to".
        return UNFINISHED if len(words) > 1 or not has_words(text) else UNSURE
    return COMPLETE if _FULL_STOP.search(text) else UNSURE


def _asks_what(text: str, words: list[str], language: Language) -> bool:
    """Whole: "What does it come with?" Not whole: "Can I have a latte with?"."""
    return text.endswith("?") and any(
        word.partition("'")[0] in language.question_words for word in words
    )


def _half_a_number(text: str, words: list[str], language: Language) -> bool:
    """Three digits or more, but too few for a phone number, and not a price or a time."""
    if re.search(r"[$€£]\s?[\d.,]+\W*$|\d[:.]\d\d\W*$|\d,\d{3}\W*$|%\W*$", text):
        return False
    before = words[-2] if len(words) > 1 else ""
    alone = words[-1].isdecimal() and not before.isdecimal()
    if alone and (before in language.talk.numbered or len(words[-1]) in (4, 5)):
        return False  # a room, a year, a PIN or a postal code
    digits = 0
    for word in reversed(words):
        if not (word.isdecimal() or word in language.talk.digits):
            break
        digits += len(word) if word.isdecimal() else 1
    return 3 <= digits < _WHOLE_NUMBER
