"""Whom the caller is connected to: the agent, or for a while hold music, keys or another party."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.clock import Clock, sleep_until
from offhook.core.errors import Failure
from offhook.media import tones
from offhook.runtime.transport import AudioSink, CallControl

MAX_KEYS = 64
_KEY_PAUSE = 0.5  # seconds for a comma or a `w`


class Playing:
    """A sink that plays these frames, and hears nothing."""

    def __init__(self, frames: Iterator[Samples]) -> None:
        self._frames = frames

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        pass

    def pull_frame(self) -> Samples | None:
        return next(self._frames, None)

    def press_key(self, digit: str) -> None:
        pass


class Line:
    def __init__(self, control: CallControl, clock: Clock, sample_rate: int) -> None:
        self.control, self.sample_rate = control, sample_rate
        self.on_change: Callable[[], None] = lambda: None
        self.ended = self.handed_over = False
        self.waiting = False
        """The agent is waiting on hold."""
        self._clock = clock
        self._sinks: list[AudioSink] = []

    @property
    def sink(self) -> AudioSink | None:
        """None while the caller has the agent."""
        return self._sinks[-1] if self._sinks else None

    @property
    def occupied(self) -> bool:
        """The caller and the agent cannot hear each other, so nothing times out."""
        control = self.control
        away = bool(self._sinks) or self.waiting or control.transferring or control.held
        return away and not self.ended

    @contextmanager
    def diverted(self, sink: AudioSink) -> Iterator[None]:
        """The record goes on. What the agent has to say waits."""
        self._sinks.append(sink)
        self.on_change()
        try:
            yield
        finally:
            self._sinks.remove(sink)
            self.on_change()

    def hand_over(self, sink: AudioSink) -> None:
        """For the rest of the call."""
        self.handed_over = True
        self._sinks.insert(0, sink)
        self.on_change()

    async def press(self, keys: str) -> None:
        keys = re.sub(r"[\s().-]", "", keys).upper()
        if not re.fullmatch(rf"[0-9*#A-DW,]{{1,{MAX_KEYS}}}", keys):
            raise Failure(f"give 1 to {MAX_KEYS} keys of 0-9, * and #, with commas for pauses")
        for key in keys:
            pause = key in ",W"
            as_sound = not (pause or self.control.send_key(key))
            lasts = _KEY_PAUSE if pause else (2 * tones.KEY_FRAMES + 2) * FRAME_SECONDS
            frames = tones.key_tone(key, self.sample_rate) if as_sound else []
            with self.diverted(Playing(iter(frames))):
                await sleep_until(self._clock, self._clock.time() + lasts)
