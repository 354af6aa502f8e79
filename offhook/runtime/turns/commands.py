"""What the turn machine asks a call to do."""

from dataclasses import dataclass

from offhook.runtime.turns.reply_state import ReplyState


class Command:
    """`TurnControl` carries each one out."""


class SpeechStarted(Command):
    """The caller has begun a turn, or a sound that no reply will be resumed after."""


@dataclass(frozen=True)
class FlushStt(Command):
    """Ask the recogniser for the words so far."""

    mark: int


@dataclass(frozen=True)
class ResetStt(Command):
    """The speech so far is dealt with: reset the recogniser."""

    said: str = ""
    """Its words, if it was a spoken turn."""


@dataclass(frozen=True)
class Transcribed(Command):
    """Show the caller's words. Final and empty, they were no turn after all."""

    turn: int
    text: str
    final: bool


@dataclass(frozen=True)
class TurnEnded(Command):
    """Note why the caller's turn is over."""

    turn: int
    reason: str
    silence: float | None = None
    """Seconds of it, if the turn was spoken."""
    probability: float = 1.0
    """That its words were all of it."""


@dataclass(frozen=True)
class Ignored(Command):
    """Note why a sound was no turn."""

    turn: int | None
    reason: str


@dataclass(frozen=True)
class AddToHistory(Command):
    """Put the caller's words in the history, with no reply."""

    said: str


@dataclass(frozen=True)
class Backchannel(Command):
    """These words were no turn. Keep them for the agent's next."""

    said: str


@dataclass(frozen=True)
class StartReply(Command):
    """Start the agent and the voice on a reply, which is held."""

    reply: ReplyState
    after_speech: bool = False


class PlayReply(Command):
    """Let a held reply sound, which commits it."""


class PauseReply(Command):
    """Fall silent, until the caller's words are known."""


class ResumeReply(Command):
    """Go on from the word that the pause cut."""


class DropReply(Command):
    """End a held reply and leave no trace of it."""


class CancelReply(Command):
    """End a committed reply. The history keeps what was heard."""


class SttTimeout(Command):
    """The recogniser did not answer in time. `SpeechLost` follows."""


class SpeechLost(Command):
    """The caller has finished a turn that the recogniser lost, and is owed an apology."""


@dataclass(frozen=True)
class HangUp(Command):
    reason: str
