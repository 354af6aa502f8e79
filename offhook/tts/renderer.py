"""A synthesizer's deltas to one stream of speech, with pauses between clauses and word times.

A call's reply, the speech API and `offhook say` all sound the same because they all use this.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from offhook.core.audio import Samples
from offhook.core.synthesizer import AudioDelta, Word
from offhook.media.joiner import Joiner
from offhook.tts.text.script import Clause

PAUSES = {"none": 0.03, "clause": 0.12, "sentence": 0.28, "paragraph": 0.45}
_SLICE = 1.0  # seconds of a large delta that the event loop resamples in one go


class Cue(NamedTuple):
    """A word: when it sounds in the rendered audio, and where it ends in the written text."""

    at: float
    until: float
    end: int


class Rendered(NamedTuple):
    audio: Samples
    cues: Sequence[Cue] = ()
    """With or before their audio."""
    last: bool = False
    """The clause ends here."""


class Renderer(Joiner):
    def __init__(self, sample_rate: int, speed: float = 1.0) -> None:
        super().__init__(sample_rate)
        self.pause = 0.0
        """Seconds of silence that belong after the last clause that ended."""
        self._speed = speed
        self._words: list[Word] = []  # of the current clause, until it makes a sound

    async def render(
        self, delta: AudioDelta, clause: Clause, waited: float = 0.0
    ) -> AsyncGenerator[Rendered, None]:
        """Take the next delta, which is of `clause`.

        `waited` is the silence that a live listener has already had, which shortens the pause.
        """
        self._words += delta.words
        step = round(_SLICE * delta.rate)
        for start in range(0, len(delta.audio) or 1, step):
            if start:
                await asyncio.sleep(0)
            samples = delta.audio[start : start + step]
            audio = self.feed(samples, delta.rate, max(0.0, self.pause - waited))
            yield Rendered(audio, self._place_words(clause))
        if delta.last:
            self.pause, self._words = PAUSES[clause.pause] / self._speed, []
            yield Rendered(self.end_clause(), last=True)

    def _place_words(self, clause: Clause) -> list[Cue]:
        if (origin := self.origin) is None:
            return []
        words, self._words = self._words, []
        return [Cue(origin + w.at, origin + w.until, clause.written_end(w.end)) for w in words]
