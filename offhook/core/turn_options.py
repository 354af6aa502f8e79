"""Every number that decides whose turn it is, in one place."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TurnOptions:
    """Times are in seconds. Those of silence count from the end of the caller's speech."""

    pause: float = 0.06
    """Silence after which the words are recognised and a reply is begun, but held."""
    wait_complete: float = 0.5
    """Silence that ends a turn whose words make a whole sentence."""
    wait_unsure: float = 0.75
    """The same when the words do not tell."""
    wait_unfinished: float = 2.4
    """The same after "and", "um" or half a phone number."""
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
    idle_hangup: float | None = 60.0
    """Both count from the last activity. None is never."""
