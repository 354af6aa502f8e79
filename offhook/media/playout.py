"""One reply's audio on its way out. Its position says what the caller has heard."""

import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.media.pcm import EMPTY, fade_in, fade_out, silence

_KEPT = 5.0  # seconds of played audio that a resume can go back into
_RISE = 0.005


class Playout:
    """Audio goes in at any pace and comes out a frame at a time, faded at every start and stop."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._frame = round(sample_rate * FRAME_SECONDS)
        self._audio = EMPTY
        self._dropped = 0  # samples that came before `_audio`
        self._cursor = 0
        self._sounding = False
        self._whole = False
        self.dry = 0.0
        """Seconds since it ran out of audio, which count towards the next pause."""

    @property
    def position(self) -> float:
        return (self._dropped + self._cursor) / self._sample_rate

    @property
    def queued(self) -> float:
        return (len(self._audio) - self._cursor) / self._sample_rate

    @property
    def ready(self) -> bool:
        """Whether starting now would play more than a stutter."""
        return self.queued > (0 if self._whole or self._sounding else 2 * FRAME_SECONDS)

    def add(self, samples: Samples, whole: bool = False) -> None:
        """Queue audio. `whole` says that it ends at the end of a clause."""
        old = max(0, self._cursor - round(_KEPT * self._sample_rate))
        self._audio = np.concatenate([self._audio[old:], samples])
        self._dropped += old
        self._cursor -= old
        self._whole = whole

    def read(self) -> Samples | None:
        """The next frame, or None for silence."""
        if not self.ready:
            self.dry += FRAME_SECONDS
            return None
        frame = self._take()
        if not self._sounding:
            frame = fade_in(frame, round(_RISE * self._sample_rate))
        self._sounding, self.dry = self.queued > 0, 0.0
        return frame if self._sounding else self._last(frame)

    def stop(self) -> Samples | None:
        """The frame that fades out what was sounding. A later `read` goes on from there."""
        sounding, self._sounding = self._sounding, False
        return self._last(self._take()) if sounding else None

    def rewind(self, position: float) -> None:
        self._cursor = min(
            self._cursor, max(0, round(position * self._sample_rate) - self._dropped)
        )

    def _take(self) -> Samples:
        frame = self._audio[self._cursor : self._cursor + self._frame]
        self._cursor += len(frame)
        return frame

    def _last(self, frame: Samples) -> Samples:
        return np.concatenate([fade_out(frame, len(frame)), silence(self._frame - len(frame))])
