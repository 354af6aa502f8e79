"""The synthesizer interface: a stream for each reply, clauses in, audio and word times out."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from offhook.core.audio import Samples

REFERENCE_RATE = 24_000


@dataclass(frozen=True)
class VoiceOptions:
    """How a `Synthesizer` should speak."""

    voice: str | None = None
    """None is the synthesizer's default."""
    language: str | None = None
    speed: float = 1.0
    seed: int | None = None
    """The same seed and text give the same audio, where the engine can promise that."""
    first_window: int | None = None
    """Frames in the first delta, or None to let the engine choose."""
    slack: Callable[[], float] | None = None
    """Seconds until a live listener runs out of audio. None: no live call, so it can wait."""
    reusable: bool = False
    """The text is a fixed phrase, such as the greeting, so its audio may be kept and reused."""
    engine: str | None = None
    """The synthesizer that a call has chosen in place of the server's."""
    embedding: tuple[float, ...] | None = None
    reference: bytes | None = field(default=None, repr=False)
    """A voice given as a vector, or as 16-bit samples at `REFERENCE_RATE`, in place of a name."""


class ReusableClause(str):
    """One such phrase in a stream of other clauses."""


@dataclass(frozen=True)
class Word:
    """`clause[start:end]` sounds from `at` to `until`, in seconds of the clause's own audio."""

    start: int
    end: int
    at: float
    until: float


@dataclass(frozen=True)
class AudioDelta:
    """The next audio of a clause.

    It may be empty, to carry only words or the clause's end.
    """

    audio: Samples
    rate: int
    clause: int
    """Which clause of the stream, from 0. Clauses come in order and none is skipped."""
    words: Sequence[Word] = ()
    """Words not given before, in order, with or before their audio where the engine can."""
    last: bool = False
    """True on the final delta of each clause."""


class Synthesizer(Protocol):
    """The interface of a voice.

    It may also have `capabilities`.
    """

    def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        """Speak clauses as they come. Cancelling or closing the generator stops all its work.

        The reader stops pulling when it is far enough ahead, so work only a little ahead of it.
        The reader also sets the pauses between clauses, and trims what silence they bring.
        """
