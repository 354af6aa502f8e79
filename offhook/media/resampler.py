"""Sample rate conversion of a stream."""

import av
import numpy as np

from offhook.core.audio import Samples
from offhook.media.pcm import EMPTY, from_frames, silence, to_frame

# FFmpeg sizes its buffers by the largest piece, and PyAV frees them only in a full collection.
_PIECE = 1024


def converter(rate: int) -> av.AudioResampler:
    """To mono floats at `rate`. Left to itself, FFmpeg would start idle threads for each one."""
    return av.AudioResampler("flt", "mono", rate, threads=1)


class Resampler:
    """Keeps its filter's state, so that any chunking gives the same samples."""

    def __init__(self, rate_in: int, rate_out: int) -> None:
        self.rate_in = rate_in
        self.rate_out = rate_out
        self._filter = converter(rate_out)
        self._taken = 0
        self._given = 0

    def feed(self, samples: Samples) -> Samples:
        if self.rate_in == self.rate_out or not len(samples):
            return samples
        frames = []
        for at in range(0, len(samples), _PIECE):
            piece = to_frame(samples[at : at + _PIECE], self.rate_in, self._taken + at)
            frames += self._filter.resample(piece)
        out = from_frames(frames)
        self._taken += len(samples)
        self._given += len(out)
        return out

    def flush(self) -> Samples:
        """End the stream and return its tail, so that it lasts exactly as long as its input."""
        owed = round(self._taken * self.rate_out / self.rate_in) - self._given
        return self.feed(silence(self.rate_in // 20))[:owed] if owed > 0 else EMPTY


def resample(samples: Samples, rate_in: int, rate_out: int) -> Samples:
    resampler = Resampler(rate_in, rate_out)
    return np.concatenate([resampler.feed(samples), resampler.flush()])
