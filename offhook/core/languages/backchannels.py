"""Tells the words of someone who is only listening from those of someone who wants the turn.

"Uh-uh" is a no at any time, so it always takes the turn.
"""

import re

from offhook.core.languages.table import Talk

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_NOTE = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*")  # as in "[coughs]"
_ASKING_HUM = re.compile(r"\W*(?:huh|eh)\s*\?\W*", re.IGNORECASE)
# Recognisers spell a hum in countless ways: mm-hm, mhm, uh-huh, M.H.M., hmm, ah, ahem.
_HUM = re.compile(
    r"[mh]+|[mh]*u+[hm]+(?:u+[hm]*)?|m+h?u+|h?[aeo]+h+[am]*|e+r+m*|(?:h[ae])+h?|a?h?e+m+|u+g+h+"
)
HESITATION = re.compile(r"u+[hm]+|e+r+m*|e+h+m*|h?m{2,}|hm")
_HUMMED_NO = re.compile(r"\b(?:[nh]?u+h[- ]u+h|h?m+-m+)\b", re.IGNORECASE)
_HUMMED_YES = re.compile(
    r"\b(?:[uh]?m+[-. ]?h+\.?u?m+|u+h*[- ]?hu+h?|a+h?[- ]?ha+h?)\b", re.IGNORECASE
)
_LONGEST = 6  # words


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def is_hum(text: str) -> bool:
    """True for no words at all, too."""
    return not _words(text) and not _ASKING_HUM.fullmatch(text)


def hummed_answer(text: str) -> bool | None:
    """True for "mm-hmm" and its like, False for "uh-uh", and otherwise None."""
    return False if _HUMMED_NO.search(text) else True if _HUMMED_YES.search(text) else None


def says_only(text: str, phrases: frozenset[str]) -> bool:
    """Whether the text is short, and has nothing but these phrases and hums."""
    words = _words(text)
    return len(words) <= _LONGEST and _made_of(words, phrases) if words else is_hum(text)


def interrupts(text: str, talk: Talk) -> bool:
    """Whether the text has an interrupting phrase anywhere in it."""
    line = f" {' '.join(_words(text))} "
    listening = says_only(text, talk.backchannels)  # as in "no problem"
    return not listening and any(f" {phrase} " in line for phrase in talk.interrupting)


def has_number(text: str, talk: Talk) -> bool:
    return any(word.isdecimal() or word in talk.digits - talk.backchannels for word in _words(text))


def says_any(text: str, others: str) -> bool:
    """Whether two texts have a word in common, hums aside."""
    return not set(_words(text)).isdisjoint(_words(others))


def _words(text: str) -> list[str]:
    words = words_of(_NOTE.sub(" ", text))
    return [word for word in words if not _HUM.fullmatch(word)]


def _made_of(words: list[str], phrases: frozenset[str]) -> bool:
    return not words or any(
        " ".join(words[:count]) in phrases and _made_of(words[count:], phrases)
        for count in range(1, len(words) + 1)
    )
