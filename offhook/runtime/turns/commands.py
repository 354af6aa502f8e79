"""What the turn machine asks a call to do."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SpeechStarted:
    """The caller has begun a turn, or a sound that no reply will be resumed after."""


@dataclass(frozen=True)
class Recognise:
    """Ask the recogniser for the words so far."""

    mark: int


@dataclass(frozen=True)
class ResetStt:
    """The speech so far is dealt with: reset the recogniser."""

    said: str = ""
    """Its words, if it was a spoken turn."""


@dataclass(frozen=True)
class Transcribed:
    """Show the caller's words. Final and empty, they were no turn after all."""

    turn: int
    text: str
    final: bool


@dataclass(frozen=True)
class Begin:
    """Start the agent's reply, held: it makes no sound and runs no tool."""

    turn: int
    said: str
    spoken: bool = True


@dataclass(frozen=True)
class Enter:
    """Put the caller's words in the history, with no reply."""

    said: str


@dataclass(frozen=True)
class Respond:
    """Start the agent's reply to the history as it stands, held."""

    turn: int


@dataclass(frozen=True)
class Announce:
    """Start a reply that nobody asked for, held: the oldest `say`, or a built-in phrase."""

    turn: int
    what: Literal["say", "idle_prompt", "goodbye"]


@dataclass(frozen=True)
class Play:
    """Let the reply sound: for the first time, which commits it, or after a pause."""


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Drop:
    """End a held reply and leave no trace of it."""


@dataclass(frozen=True)
class Cancel:
    """End a committed reply. The history keeps what was heard."""


@dataclass(frozen=True)
class SttTimeout:
    """The recogniser did not answer in time."""


@dataclass(frozen=True)
class Apologise:
    """The caller has finished a turn that the recogniser lost."""


@dataclass(frozen=True)
class HangUp:
    reason: str


Command = (
    SpeechStarted
    | Recognise
    | ResetStt
    | Transcribed
    | Begin
    | Enter
    | Respond
    | Announce
    | Play
    | Pause
    | Drop
    | Cancel
    | SttTimeout
    | Apologise
    | HangUp
)
