"""Has the call's own recogniser follow the far end, while no turn ends and nothing is answered."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self, TypeVar

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.clock import Clock, sleep_until
from offhook.core.turn_options import TurnOptions
from offhook.media.tones import BeepDetector
from offhook.runtime.answering.verdict import Heard
from offhook.runtime.turn_control import TurnControl

T = TypeVar("T")

_NEVER = 60.0  # seconds
_AFTER_BEEP = 0.4  # seconds for which voice activity may still be the beep's own


class Listening:
    """On leaving the `with`, what it holds is dropped, unless it has been `kept`."""

    def __init__(self, turns: TurnControl, clock: Clock, english: bool) -> None:
        self._turns, self._clock, self._english = turns, clock, english
        self._beeps = BeepDetector()
        self._beeped_at: float | None = None
        self._start()

    def __enter__(self) -> Self:
        self._turns.overheard_by = self
        self._turns.step()
        return self

    def __exit__(self, *_: object) -> None:
        self._turns.overheard_by = None
        self._turns.clear()

    async def until(self, judge: Callable[[Heard], T | None], deadline: float) -> T | None:
        """The judge's first answer, or None at the deadline or the call's end."""
        while not self._turns.stopped and (now := self._clock.time()) < deadline:
            if (answer := judge(self.heard)) is not None:
                return answer
            await sleep_until(self._clock, now + FRAME_SECONDS)
        return None

    @property
    def heard(self) -> Heard:
        speech = self._turns.machine.speech
        text = " ".join([*self._ended, speech.latest if speech else ""]).strip()
        whole = not speech or speech.text is not None or speech.lost
        quiet = self._clock.time() - self._sounded_at
        return Heard(text, whole, self._spoken, quiet, self._beeped_at is not None, self._english)

    async def keep(self) -> str:
        """Put what has been said into the history as a turn, and return it."""
        await self._turns.commit()
        return self.heard.text

    def forget(self) -> None:
        self._turns.clear()
        self._start()

    # For `TurnControl`

    def options(self, usual: TurnOptions) -> TurnOptions:
        waits = {"wait_complete": _NEVER, "wait_unsure": _NEVER, "wait_unfinished": _NEVER}
        still = TurnOptions(barge_in="never", respond=False, idle_prompt=None, idle_hangup=None)
        return replace(still, threshold=usual.threshold, **waits)  # type: ignore[arg-type]

    def on_frame(self, audio: Samples, voiced: bool) -> None:
        now = self._clock.time()
        if self._beeps.feed(audio):
            self._beeped_at = now
        if voiced or self._beeps.sounding:
            self._sounded_at = now
        if voiced and not self._beeps.sounding:
            self._spoken += FRAME_SECONDS
            if self._beeped_at is not None and now > self._beeped_at + _AFTER_BEEP:
                self._beeped_at = None

    def on_turn(self, said: str) -> None:
        self._ended.append(said)

    def _start(self) -> None:
        self._ended: list[str] = []
        self._spoken, self._sounded_at = 0.0, self._clock.time()
        self._beeped_at = None
