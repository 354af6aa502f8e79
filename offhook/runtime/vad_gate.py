"""Cuts the caller's audio into frames, removes the echo, and says which frames hold speech."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.media.background import BackgroundFilter
from offhook.media.echo import EchoGuard
from offhook.media.pcm import EMPTY, silence

_FRAME_SAMPLES = round(FRAME_SECONDS * STT_RATE)
_HOLD = 0.7  # of the threshold: speech that has begun goes on down to this
_SURE, _SURE_FRAMES = 0.9, 5  # to stop a reply in a noisy room; clatter gets there only briefly
_NOISY = 0.002  # -54 dBFS: a room is noisy if it has not been this quiet for half a second
_OVERHEARD = round(0.5 / FRAME_SECONDS)  # of another's speech: more than the soft start of a word


class Detector(Protocol):
    def feed(self, audio: Samples) -> float:
        """The probability that this frame is speech."""


class VadGate:
    def __init__(self, detector: Callable[[], Detector], echo: EchoGuard | None) -> None:
        self.threshold = 0.5
        self.overheard = False
        """The last frame has made it plain that someone else talks. Once, until the caller does."""
        self._new_detector = detector
        self._detector = detector()
        self._echo = echo
        self._buffer = EMPTY
        self._recent: deque[Samples] = deque(maxlen=round(0.5 / FRAME_SECONDS))
        self._sure = 0  # frames in a row
        self._others = 0  # frames of speech that were not the caller's, since the last that was
        self._voiced = self._in_reply = False
        self._background = BackgroundFilter()

    def frames(self, samples: Samples) -> Iterator[tuple[Samples, bool]]:
        """Each frame that `samples` complete, and whether it holds speech."""
        self._buffer = np.concatenate([self._buffer, samples])
        while len(self._buffer) >= _FRAME_SAMPLES:
            frame, self._buffer = self._buffer[:_FRAME_SAMPLES], self._buffer[_FRAME_SAMPLES:]
            yield self._detect(self._echo.clean(frame) if self._echo else frame)

    def silent_frame(self) -> tuple[Samples, bool]:
        """A frame in place of one that never came."""
        return self._detect(silence(_FRAME_SAMPLES))

    def on_agent_audio(self, frame: Samples | None, in_reply: bool) -> None:
        """What was just sent, and so may come back. `in_reply`: a false alarm would stop one."""
        self._in_reply = in_reply
        if self._echo:
            self._echo.played(frame)

    @property
    def disowned(self) -> bool:
        """Whether the speech up to the last frame has proved not to be the caller's."""
        return self._background.disowned

    def end_speech(self, was_turn: bool) -> None:
        self._background.end_speech(was_turn)

    def forget_caller(self) -> None:
        self._background = BackgroundFilter()

    def restart(self) -> None:
        """What comes next does not follow on from what came before."""
        self._detector, self._voiced = self._new_detector(), False

    def _detect(self, frame: Samples) -> tuple[Samples, bool]:
        self._recent.append(frame)
        probability = self._detector.feed(frame)
        self._sure = self._sure + 1 if probability >= _SURE else 0
        if self._voiced:
            self._voiced = probability >= self.threshold * _HOLD
        elif probability >= self.threshold and frame.any():  # or the sound proved to be echo
            noisy = self._in_reply and np.std(self._recent, axis=1).min() > _NOISY
            self._voiced = self._sure >= _SURE_FRAMES or not noisy
        caller = self._background.is_caller(frame, self._voiced, not self._in_reply)
        self._others = 0 if caller else self._others + self._voiced
        self.overheard = self._voiced and self._others == _OVERHEARD
        return frame, caller
