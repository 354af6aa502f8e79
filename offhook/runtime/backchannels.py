"""Whether words said over the agent leave it the turn."""

from offhook.core.languages.listening import says_only
from offhook.core.languages.table import Talk


def is_backchannel(text: str, talk: Talk, asked: bool) -> bool:
    """`asked`: the agent has just put a question, so a "yes" is an answer."""
    return says_only(text, talk.backchannels - talk.answers if asked else talk.backchannels)
