"""Whether what the caller said is a turn: that depends on what the agent was saying."""

import re

from offhook.core.languages.backchannels import HESITATION, hummed_answer, says_only, words_of
from offhook.core.languages.table import Talk

_MURMUR = re.compile(r"\W*h?m+\W*", re.IGNORECASE)  # what a recogniser may leave of "mm-hmm"


def has_words(text: str, asked: bool = False) -> bool:
    """False for nothing, and for a hesitation alone. Even "hmm" may answer what was `asked`."""
    if hummed_answer(text) is not None or (asked and _MURMUR.fullmatch(text)):
        return True
    return not all(HESITATION.fullmatch(word) for word in words_of(text))


def is_backchannel(text: str, talk: Talk, asked: bool = False, played_out: bool = False) -> bool:
    """Whether words over the agent leave it the turn.

    If it has `asked` something, only a cough or a hesitation does. If it has `played_out`
    meanwhile, "I see" does, but "yes" does not.
    """
    if (hum := hummed_answer(text)) is False or (hum and (asked or played_out)):
        return False
    if asked:
        return says_only(text, talk.noises)
    return says_only(text, talk.backchannels - talk.answers if played_out else talk.backchannels)


def same_words(one: str, other: str) -> bool:
    """Whether two readings differ at most in their first capital and a closing full stop."""
    return len({(text[:1].lower() + text[1:]).removesuffix(".") for text in (one, other)}) == 1
