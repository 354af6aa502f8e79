"""Cuts the caller's audio into frames and says which hold speech."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.clock import Alarm, Clock
from offhook.media.echo import EchoGuard
from offhook.media.pcm import EMPTY, silence

_SIZE = round(FRAME_SECONDS * STT_RATE)
_HOLD = 0.7  # of the threshold: speech that has begun goes on down to this
_SURE, _SURE_FRAMES = 0.9, 5  # to stop a reply in a noisy room; clatter gets there only briefly
_NOISY = 0.002  # -54 dBFS: a room is noisy if it has not been this quiet for half a second
_MUTED = 0.6  # seconds without audio after which the sender has stopped, not just stalled


class Detector(Protocol):
    def feed(self, audio: Samples) -> float:
        """The probability that this frame is speech."""


class VadGate:
    """When audio stops while a turn is open, silence is passed on in its place."""

    def __init__(
        self,
        clock: Clock,
        detector: Callable[[], Detector],
        echo: EchoGuard | None,
        on_frame: Callable[[Samples, bool], None],
        turn_open: Callable[[], bool],
    ) -> None:
        self.threshold = 0.5
        self.position = 0.0
        """Seconds of the caller's own audio received."""
        self._clock = clock
        self._new_detector = detector
        self._detector = detector()
        self._echo = echo
        self._on_frame = on_frame
        self._turn_open = turn_open
        self._alarm = Alarm(clock, self._fill)
        self._rest = EMPTY
        self._recent: deque[Samples] = deque(maxlen=round(0.5 / FRAME_SECONDS))
        self._sure = 0  # frames in a row
        self._voiced = self._in_reply = False
        self._audio_until = 0.0

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        self._rest = np.concatenate([self._rest, samples])
        while len(self._rest) >= _SIZE:
            frame, self._rest = self._rest[:_SIZE], self._rest[_SIZE:]
            self.position += FRAME_SECONDS
            self._frame(self._echo.clean(frame) if self._echo else frame)
        self._audio_until = self._clock.time() + next_in
        self._alarm.set(self._audio_until + _MUTED)

    def on_agent_audio(self, frame: Samples | None, in_reply: bool) -> None:
        """What was just sent, and so may come back. `in_reply`: a false alarm would stop one."""
        self._in_reply = in_reply
        if self._echo:
            self._echo.played(frame)

    def restart(self) -> None:
        """What comes next does not follow on from what came before."""
        self._detector, self._voiced = self._new_detector(), False

    def close(self) -> None:
        self._alarm.set(None)

    def _frame(self, frame: Samples) -> None:
        self._recent.append(frame)
        probability = self._detector.feed(frame)
        self._sure = self._sure + 1 if probability >= _SURE else 0
        if self._voiced:
            self._voiced = probability >= self.threshold * _HOLD
        elif probability >= self.threshold:
            noisy = self._in_reply and np.std(self._recent, axis=1).min() > _NOISY
            self._voiced = self._sure >= _SURE_FRAMES or not noisy
        self._on_frame(frame, self._voiced)

    def _fill(self) -> None:
        now = self._clock.time()
        while self._turn_open() and self._audio_until + FRAME_SECONDS / 2 < now:
            self._audio_until += FRAME_SECONDS
            self._frame(silence(_SIZE))
        if self._turn_open():
            self._alarm.set(now + FRAME_SECONDS)
