"""The interface of a recogniser that takes whole clips, as Whisper and upload services do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from offhook.core.audio import Samples
from offhook.core.recogniser import RecogniserOptions

LONGEST_CLIP = 30.0
"""Seconds. Longer audio is cut at its pauses first."""


@dataclass(frozen=True)
class TimedWord:
    """`text` sounds from `start` to `end`, in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Transcription:
    """What a `Transcriber` heard."""

    text: str
    """Empty when the clip holds no speech."""
    language: str | None = None
    words: Sequence[TimedWord] = ()
    """Empty unless asked for, and from a transcriber that has no word times."""
    alternatives: Sequence[str] = ()
    """Other likely readings, where the transcriber has them."""


class Transcriber(Protocol):
    """The interface of a recogniser of whole clips.

    It may also have `capabilities`.
    """

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        """Transcribe up to `LONGEST_CLIP` seconds at 16 kHz.

        `live` says that a caller is waiting, and `words` asks for word times. A call cancels a
        run that has gone out of date, so stop as early as is possible then.
        """
