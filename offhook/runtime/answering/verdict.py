"""Who answered, from what has been heard so far. No clock and no I/O."""

from dataclasses import dataclass

from offhook.core.call import AnsweredBy
from offhook.runtime.answering import cues
from offhook.runtime.answering.greeting_model import plain

# Seconds of silence after which a greeting counts as over.
_AFTER_HELLO, _AFTER_GREETING, _AFTER_OPENING = 0.5, 0.75, 1.5
_BEFORE_BEEP = 0.8  # seconds of speech. A beep on its own may only say that the line is recorded
_NOISE = 4.0  # seconds of sound with nothing but hellos in it
SILENT = 4.0  # seconds after the answer at which the agent speaks first
NO_BEEP = 3.5  # seconds of silence after a voicemail's greeting that will do for its beep


@dataclass(frozen=True)
class Heard:
    text: str = ""
    whole: bool = True
    """The text covers all the speech so far."""
    spoken: float = 0.0
    quiet: float = 0.0
    """Seconds since the last speech or tone, or since the start."""
    beeped: bool = False
    """A beep has ended, and nobody has spoken since."""
    english: bool = True


def who(heard: Heard) -> AnsweredBy | None:
    """None while it is too soon to say."""
    beeped = heard.beeped and heard.spoken >= _BEFORE_BEEP
    if heard.quiet < _AFTER_HELLO and not beeped:  # in a noisy room it is never quiet
        noisy = heard.spoken >= _NOISE and cues.only_hellos(heard.text)
        return "person" if noisy and heard.text else None
    kind = cues.speaker(heard.text, heard.english)
    if not heard.whole and kind == "person":  # the last words may yet show a machine
        return None
    if beeped:
        return "voicemail" if kind == "person" else kind
    if not plain(heard.text):
        return "unknown" if heard.quiet >= SILENT else None
    wait = _AFTER_HELLO if cues.is_hello(heard.text) else _AFTER_GREETING
    if kind == "person" and cues.may_go_on(heard.text):
        wait = _AFTER_OPENING
    return kind if heard.quiet >= wait else None


def recording(heard: Heard) -> bool | None:
    """Whether a voicemail is taking its message by now."""
    return heard.beeped or heard.quiet >= NO_BEEP or None


def off_hold(heard: Heard) -> bool | None:
    """Whether these words are a person's. None until they are over."""
    over = heard.spoken and heard.whole and heard.quiet >= _AFTER_GREETING
    return cues.ends_hold(heard.text) if over else None
