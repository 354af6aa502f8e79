"""Every number that decides whose turn it is, in one place."""

import math
from dataclasses import dataclass
from typing import Literal

_COMPLETE, _UNFINISHED = 0.97, 0.005  # probabilities that the turn is over


@dataclass(frozen=True)
class TurnOptions:
    """The settings in `call.turns`, in seconds.

    Silence counts from the end of the speech.
    """

    pause: float = 0.02
    """Silence after which the words are recognised and a reply is begun, but held."""
    wait_complete: float = 0.35
    """Silence that ends a turn which is surely over."""
    wait_unsure: float = 0.75
    """The same when the odds are even."""
    wait_unfinished: float = 2.4
    """The same when more is nearly sure to come, as after "and" or half a phone number."""
    wait_resume: float = 0.4
    """Silence after a backchannel or a noise before the agent goes on."""
    grace: float = 1.0
    """A turn that is over stays open this long while a reply begun early is not ready."""
    threshold: float = 0.5
    """The probability from which a sound is taken for speech."""
    barge_in: Literal["decide", "onset", "never"] = "decide"
    """Speech over a reply pauses it until the words decide, cancels it at once, or leaves it."""
    respond: bool = True
    """Whether a spoken turn starts a reply. If not, its words only enter the history."""
    manual: bool = False
    """No silence ends a turn: the transport does."""
    speculate: bool = True
    """Whether a reply may be begun before the turn is over."""
    max_wasted: int = 3
    """Replies of one turn that may be begun and thrown away."""
    max_turn: float = 300.0
    """A turn this long is answered even though the caller goes on."""
    digit_timeout: float = 2.5
    """Time after a key, other than `#`, that ends a turn of keys."""
    max_digits: int = 64
    """Keys that make a turn at once. Set 1 for a menu."""
    idle_prompt: float | None = 30.0
    """Silence before the caller is prompted. None is never."""
    idle_hangup: float | None = 60.0
    """The same before the caller is hung up on."""

    def wait(self, end_probability: float) -> float:
        """The silence that ends a turn. Between the three waits, it follows the log-odds."""
        probability = min(max(end_probability, _UNFINISHED), _COMPLETE)
        likely = probability > 0.5
        end, wait = (
            (_COMPLETE, self.wait_complete) if likely else (_UNFINISHED, self.wait_unfinished)
        )
        share = math.log(probability / (1 - probability)) / math.log(end / (1 - end))
        return self.wait_unsure + share * (wait - self.wait_unsure)
