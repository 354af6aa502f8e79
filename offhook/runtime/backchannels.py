"""Whether words said over the agent leave it the turn."""

import re

from offhook.core.languages.table import Talk
from offhook.runtime.meaning import words_of

# Recognisers spell a hum in countless ways: mm-hm, mhm, uh-huh, M.H.M., hmm, ah.
_HUM = re.compile(r"[mh]+|h?u+[hm]+(?:u+[hm]+)?|m+h?u+[hm]*|h?[aeo]+h+[am]*|e+r+m*|(?:h[ae])+h?")
_MAX_BACKCHANNEL = 6  # words


def is_backchannel(text: str, talk: Talk, asked: bool) -> bool:
    """Whether words said over the agent leave it the turn. `asked`: it has just put a question."""
    if text.strip().casefold() in ("huh?", "eh?", "¿eh?"):  # a hum, but one that asks
        return False
    words = [word for word in words_of(text) if not _HUM.fullmatch(word)]
    phrases = talk.backchannels - talk.answers if asked else talk.backchannels
    return len(words) <= _MAX_BACKCHANNEL and _made_of(words, phrases)


def _made_of(words: list[str], phrases: frozenset[str]) -> bool:
    return not words or any(
        " ".join(words[:count]) in phrases and _made_of(words[count:], phrases)
        for count in range(1, len(words) + 1)
    )
