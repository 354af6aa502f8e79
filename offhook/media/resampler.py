"""Sample rate conversion of a stream."""

import gc

import av
import av.filter
import numpy as np

from offhook.core.audio import Samples
from offhook.media.pcm import EMPTY, from_frames, silence, to_frame

_PIECE = 1024  # FFmpeg sizes its buffers by the largest piece


class Converter:
    """Frames to mono at `rate`. Its memory, about 150 kB, is freed as soon as it is dropped."""

    def __init__(self, rate: int, format: str = "flt") -> None:
        # Left to itself, FFmpeg would start idle threads for each one.
        self._resampler = av.AudioResampler(format, "mono", rate, threads=1)

    def resample(self, frame: av.AudioFrame | None) -> list[av.AudioFrame]:
        return self._resampler.resample(frame)

    def __del__(self) -> None:
        """PyAV's graph and its filters hold each other, and it offers no way to close them."""
        for part in gc.get_referents(self._resampler):
            if isinstance(part, av.filter.Graph):
                for filters in gc.get_referents(part):
                    if isinstance(filters, dict | list):
                        filters.clear()


class Resampler:
    """Keeps its filter's state, so that any chunking gives the same samples."""

    def __init__(self, rate_in: int, rate_out: int) -> None:
        self.rate_in = rate_in
        self.rate_out = rate_out
        self._filter = Converter(rate_out)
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
