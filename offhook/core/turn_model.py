"""The turn model interface: at a pause, how likely is it that the caller has finished?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from offhook.core.audio import Samples


@dataclass(frozen=True)
class TurnSoFar:
    """What a `TurnModel` is shown."""

    text: str
    """The caller's words."""
    prompt: str = ""
    """The agent's last words, which the caller is answering."""
    language: str = "en"
    alternatives: Sequence[str] = ()
    """Other likely readings of the caller's words."""
    audio: Samples = field(default_factory=lambda: np.zeros(0, np.float32))
    """The turn's last 8 s at 16 kHz, up to the pause."""


class TurnModel(Protocol):
    """Judges whether the caller has finished."""

    async def predict(self, turn: TurnSoFar) -> float:
        """The probability, from 0 to 1, that the turn is over. It must not block."""
