"""A synthesizer's deltas to one stream of speech, with pauses between clauses and word times.

A call's reply, the speech API and `offhook say` all sound the same because they all use this.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

import numpy as np

from offhook.core.audio import Samples
from offhook.core.synthesizer import AudioDelta, Word
from offhook.media.pcm import EMPTY, fade_in, fade_out, silence
from offhook.media.resampler import Resampler
from offhook.tts.text.script import Clause

PAUSES = {"none": 0.03, "clause": 0.12, "sentence": 0.28, "paragraph": 0.45}
_SLICE = 1.0  # seconds of a large delta that the event loop resamples in one go
_AUDIBLE = 0.004  # -48 dBFS
_EDGE = 0.005  # kept either side of a clause's sound, and faded
_MAX_HELD = 1.0  # a longer silence inside a clause is meant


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


class Renderer:
    """Trims the silence around each clause, fades its edges and resamples.

    Voices open a clause with up to a few hundred milliseconds of nothing, which on the first
    clause is pure waiting.
    """

    def __init__(self, sample_rate: int, speed: float = 1.0) -> None:
        self._resampler = Resampler(sample_rate, sample_rate)
        self.position = 0.0  # seconds given out
        self._held = EMPTY
        self._trimmed = 0.0
        self.origin: float | None = None
        """Where in the output this clause's own time zero falls; None until it makes a sound."""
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

    def feed(self, samples: Samples, sample_rate: int, pause: float) -> Samples:
        """Take more of the current clause. If its sound starts here, `pause` goes before it."""
        out = [self._resampler.change_input(sample_rate)]
        edge = round(_EDGE * sample_rate)
        audio = np.concatenate([self._held, samples])
        loud = np.flatnonzero(np.abs(audio) > _AUDIBLE)
        if self.origin is None:
            start = max(0, (int(loud[0]) if len(loud) else len(audio)) - edge)
            self._trimmed += start / sample_rate
            audio, loud = audio[start:], loud - start
            if not len(loud):
                self._held = audio
                return out[-1]
            out.append(self._give(silence(round(pause * sample_rate))))
            self.origin = self.position - self._trimmed
            audio = fade_in(audio, edge)
        sure = max(
            0, int(loud[-1]) - edge if len(loud) else 0, len(audio) - round(_MAX_HELD * sample_rate)
        )
        self._held = audio[sure:]
        return np.concatenate([*out, self._give(audio[:sure])])

    def end_clause(self) -> Samples:
        """The rest of the clause, with enough silence to push its end through the resampler."""
        edge = round(_EDGE * self._resampler.sample_rate_in)
        out = EMPTY
        if self.origin is not None:
            out = self._give(
                np.concatenate([fade_out(self._held[: 2 * edge], edge), silence(edge)])
            )
        self._held, self._trimmed, self.origin = EMPTY, 0.0, None
        return out

    def flush(self) -> Samples:
        return self._resampler.flush()

    def _give(self, samples: Samples) -> Samples:
        self.position += len(samples) / self._resampler.sample_rate_in
        return self._resampler.feed(samples)

    def _place_words(self, clause: Clause) -> list[Cue]:
        if (origin := self.origin) is None:
            return []
        words, self._words = self._words, []
        return [Cue(origin + w.at, origin + w.until, clause.written_end(w.end)) for w in words]
