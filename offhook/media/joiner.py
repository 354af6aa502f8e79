"""Joins the clauses of one reply into one stream, with pauses of our own choosing."""

import numpy as np

from offhook.core.audio import Samples
from offhook.media.pcm import EMPTY, fade_in, fade_out, silence
from offhook.media.resampler import Resampler

_AUDIBLE = 0.004  # -48 dBFS
_EDGE = 0.005  # kept either side of a clause's sound, and faded
_MAX_HELD = 1.0  # a longer silence inside a clause is meant


class Joiner:
    """Trims the silence around each clause, fades its edges and resamples.

    Voices open a clause with up to a few hundred milliseconds of nothing, which on the first
    clause is pure waiting.
    """

    def __init__(self, sample_rate: int) -> None:
        self._resampler = Resampler(sample_rate, sample_rate)
        self.position = 0.0  # seconds given out
        self._held = EMPTY
        self._trimmed = 0.0
        self.origin: float | None = None
        """Where in the output this clause's own time zero falls; None until it makes a sound."""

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
