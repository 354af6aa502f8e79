"""The recogniser interface: a stream for each call, audio in, transcripts out."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from offhook.core.audio import Samples

Expected = Literal["yes_no", "digits", "letters"]


@dataclass
class RecogniserOptions:
    """What a `Recogniser` should listen for.

    It belongs to the call and may change during it, so read it at each use.
    """

    language: str | None = "en"
    """An ISO 639-1 code, or None to detect it."""
    hints: Sequence[str] = ()
    """Words that the caller is likely to say."""
    over_agent: bool = False
    """The caller is talking over the agent, so a short sound is likely "yeah", "no" or the like."""
    expects: Expected | None = None
    """The kind of answer that the agent has asked for. The caller may well say something else."""
    draft: str = ""
    """For a `Transcriber`: an earlier reading of the start of this clip, which may save it work."""
    early: bool = False
    """For one with `partials`: the caller is still speaking. If it is busy, it may hear nothing."""


@dataclass(frozen=True)
class Transcript:
    """All the words of the current turn so far.

    Each transcript replaces the one before. A `partial` may come at any time, a `final` answers a
    flush, and an `end_of_turn` says that the recogniser itself judges the caller to have finished.
    """

    kind: Literal["partial", "final", "end_of_turn"]
    text: str
    language: str | None = None
    mark: int | None = None
    """For a `final`, the mark of the flush that it answers."""
    alternatives: Sequence[str] = ()
    """Other likely readings of the last words. A trailing "with" is often only in these."""
    end_probability: float | None = None
    """How likely it is that the turn is over, if the recogniser judges that itself."""
    stable: bool | None = None
    """Whether a `partial` is what the `final` will say, if the caller has stopped. A stable one
    starts the reply early. With None, a call goes by whether the last such guess was right."""


class RecogniserStream(Protocol):
    """One call's recognition.

    The three plain methods run on the event loop and must not block.
    """

    def push(self, audio: Samples, speech: bool) -> None:
        """Take the next audio of the call, at 16 kHz.

        All audio arrives, in order. `speech` is true from the moment that voice activity is
        confirmed, which can be 300 ms after the true onset, until the next short pause.
        """

    def flush(self, mark: int) -> None:
        """The caller has paused: answer with a `final`, even an empty one, bearing this mark.

        The turn may go on afterwards. Of several flushes waiting, only the last needs an answer.
        """

    def reset(self) -> None:
        """The turn is over: forget its words, and any flush not yet answered."""

    def __aiter__(self) -> AsyncIterator[Transcript]:
        """Yield transcripts until closed. After an exception the call opens a new stream."""


class Recogniser(Protocol):
    """The interface of a streaming recogniser.

    It may also have `capabilities`.
    """

    def open(self, options: RecogniserOptions) -> AbstractAsyncContextManager[RecogniserStream]:
        """Open the stream of one call."""
