"""What `call.ask` must know of a type: how a caller says one, corrects one and keys one in."""

import re
from typing import Any

from offhook.core.languages.backchannels import words_of
from offhook.core.languages.table import words
from offhook.core.recogniser import Expected

WHOLE, PERHAPS_MORE, UNFINISHED = 0.95, 0.04, 0.005
"""What `Kind.judge` returns."""

_FILLERS = words(
    """a an the it it's is are that that's there there's be will we we're i i'd i'll like want need
    take have go with for of us just please thanks thank you yes yeah ok okay well so make option
    one people dollar dollars bucks cents pounds pence euros and"""
)
_QUESTION = re.compile(
    r"(?i)\b(?:what|which|who|why(?! not)|how(?! about)|(?:are|can|could) you)\b.*\?"
)


def says_more(rest: str) -> bool:
    """Whether what is left of an answer without its value might change what it means."""
    return not _FILLERS.issuperset(word for word in words_of(rest) if word != "1")


def is_question(said: str) -> bool:
    return bool(_QUESTION.search(said))


class Kind:
    """As it stands, it takes any words as they are."""

    confirm = False
    """Whether it is read back by default."""
    expects: Expected | None = None
    hints: tuple[str, ...] = ()
    max_keys = 64
    help = ""
    """Said after the question, from the second try on."""

    def read(self, said: str) -> Any:
        """The value, or None."""
        return said.strip() or None

    def corrected(self, value: Any, said: str) -> Any:
        """The value that an answer to a read-back puts in its place, or None."""
        return self.read(said)

    def spoken(self, value: Any) -> str:
        return str(value).rstrip(".")

    def guessed(self, said: str) -> bool:
        """Whether `read` had to fill something in or leave something out, and needs a read-back."""
        return False

    def judge(self, said: str) -> float | None:
        """How likely these words are the whole answer. None leaves it to the turn model."""
        return None
