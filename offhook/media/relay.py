"""Audio that comes from one party at its own pace, and leaves for another on the 20 ms beat."""

from collections import deque

import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.media.pcm import EMPTY
from offhook.media.resampler import Resampler


class Relay:
    def __init__(self, sample_rate_in: int, sample_rate_out: int, most: float = 0.3) -> None:
        """Beyond `most` seconds the oldest audio is dropped, so that a delay cannot build up."""
        self._resampler = Resampler(sample_rate_in, sample_rate_out)
        self._size = round(sample_rate_out * FRAME_SECONDS)
        self._frames = deque[Samples](maxlen=round(most / FRAME_SECONDS))
        self._rest = EMPTY
        self._dry = True

    @property
    def queued(self) -> float:
        return len(self._frames) * FRAME_SECONDS

    def write(self, samples: Samples) -> None:
        audio = np.concatenate([self._rest, self._resampler.feed(samples)])
        whole = len(audio) // self._size * self._size
        self._frames.extend(audio[:whole].reshape(-1, self._size))
        self._rest = audio[whole:]

    def read(self) -> Samples | None:
        """After running dry it waits one beat more, which is its margin against jitter."""
        was_dry, self._dry = self._dry, not self._frames
        return None if self._dry or was_dry else self._frames.popleft()
