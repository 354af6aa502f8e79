"""Where a reply stands. The turn machine alone writes it; the `Reply` that it describes reads it.

held ──> playing ──> done
          ↑   ↓
          paused          and any of the first three ──> cancelled
"""

from collections.abc import AsyncIterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Say:
    """Words to be said that are not the agent's answer to a turn."""

    text: str | AsyncIterable[str]
    kind: Literal["say", "greeting", "apology", "idle_prompt", "goodbye"] = "say"
    """All but the first are fixed phrases, whose audio may be kept."""
    interruptible: bool = True


@dataclass
class ReplyState:
    turn: int
    said: str | None = None
    """The caller's words that the agent is to answer. Without them it answers the history."""
    say: Say | None = None
    """What is said in place of an answer."""
    keyed: bool = False
    """Those words came from the keypad or a keyboard."""
    follow_up: bool = False
    """Nobody has spoken: it is to tell the caller a tool's result."""
    phase: Literal["held", "playing", "paused", "done", "cancelled"] = "held"
    """While it is held it makes no sound and runs no tool."""
    ready: bool = False
    """It has audio to play, or cannot get further while it is held."""
    sounded: bool = False
    interruptible: bool = True
    hang_up: str | None = None
    """The reason, if the call ends once it has played."""

    @property
    def idle(self) -> bool:
        """The caller's silence brought it on."""
        return self.say is not None and self.say.kind in ("idle_prompt", "goodbye")

    @property
    def apology(self) -> bool:
        return self.say is not None and self.say.kind == "apology"
