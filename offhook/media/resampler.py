"""Sample rate conversion of a stream."""

import gc

import av
import av.filter
import numpy as np

from offhook.core.audio import Samples
from offhook.media.pcm import EMPTY, from_frames, silence, to_frame

_PIECE = 1024  # FFmpeg sizes its buffers by the largest piece


class Converter:
    """Frames to mono at `sample_rate`. Its 150 kB or so are freed as soon as it is dropped."""

    def __init__(self, sample_rate: int, format: str = "flt", block: int | None = None) -> None:
        """With `block`, each frame but the last has that many samples."""
        # Left to itself, FFmpeg would start idle threads for each one.
        self._resampler = av.AudioResampler(format, "mono", sample_rate, block, threads=1)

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

    def __init__(self, sample_rate_in: int, sample_rate_out: int) -> None:
        self.sample_rate_out = sample_rate_out
        self._start(sample_rate_in)

    def _start(self, sample_rate_in: int) -> None:
        self.sample_rate_in = sample_rate_in
        self._filter = Converter(self.sample_rate_out)
        self._taken = self._given = 0

    def change_input(self, sample_rate_in: int) -> Samples:
        """Take another sample rate from here on. If it differs, return the tail of the old."""
        if sample_rate_in == self.sample_rate_in:
            return EMPTY
        tail = self.flush()
        self._start(sample_rate_in)
        return tail

    def feed(self, samples: Samples) -> Samples:
        if self.sample_rate_in == self.sample_rate_out or not len(samples):
            return samples
        frames = []
        for at in range(0, len(samples), _PIECE):
            piece = to_frame(samples[at : at + _PIECE], self.sample_rate_in, self._taken + at)
            frames += self._filter.resample(piece)
        out = from_frames(frames)
        self._taken += len(samples)
        self._given += len(out)
        return out

    def flush(self) -> Samples:
        """End the stream and return its tail, so that it lasts exactly as long as its input."""
        owed = round(self._taken * self.sample_rate_out / self.sample_rate_in) - self._given
        return self.feed(silence(self.sample_rate_in // 20))[:owed] if owed > 0 else EMPTY


def resample(samples: Samples, sample_rate_in: int, sample_rate_out: int) -> Samples:
    resampler = Resampler(sample_rate_in, sample_rate_out)
    return np.concatenate([resampler.feed(samples), resampler.flush()])
