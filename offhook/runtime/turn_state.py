"""The facts that the turn machine keeps about the caller's speech and the agent's reply."""

from dataclasses import dataclass
from typing import Literal

from offhook.core.turn_options import TurnOptions
from offhook.runtime import meaning

TICK = 1e-6  # sums of frames are not exact


@dataclass
class Speech:
    """The caller's speech since the last turn."""

    turn: int
    over_reply: bool
    asked: bool
    length: float = 0.0
    quiet: float = 0.0
    mark: int | None = None  # the flush that covers all of it
    flushed_at: float = 0.0
    text: str | None = None  # the answer to that flush
    ending: meaning.Ending = "unsure"
    ended: bool = False  # by the recogniser's own judgement
    committed: bool = False  # ended by the client
    announced: bool = False
    latest: str = ""  # the last words reported, whole or not
    looked: float = 0.0  # how long it was at the last peek
    noise: bool = False
    wasted: int = 0

    def closed(self, options: TurnOptions) -> bool:
        """It is over, whatever the caller says next."""
        return self.committed or self.length >= options.max_turn

    def quiet_for(self, seconds: float, options: TurnOptions) -> bool:
        return self.quiet + TICK >= seconds or self.ended or self.closed(options)

    def over(self, options: TurnOptions, margin: float = 0.0) -> bool:
        wait = {
            "complete": options.wait_complete,
            "unsure": options.wait_unsure,
            "unfinished": options.wait_unfinished,
        }[self.ending]
        return self.text is not None and self._waited(wait + margin, options)

    def undecided(self, options: TurnOptions) -> bool:
        """It may be over by now, and only the recogniser's answer will tell."""
        shortest = min(options.wait_complete, options.wait_unsure, options.wait_unfinished)
        return self.mark is not None and self.text is None and self._waited(shortest, options)

    def _waited(self, seconds: float, options: TurnOptions) -> bool:
        return self.closed(options) if options.manual else self.quiet_for(seconds, options)


@dataclass
class Answer:
    """The reply, as far as turns go."""

    turn: int
    phase: Literal["held", "playing", "paused"] = "held"
    ready: bool = False
    sounded: bool = False
    interruptible: bool = True
    idle: bool = False
    said: str | None = None
    hang_up: str | None = None  # the reason, if the call ends once it has played
