"""What a `Session` may ask of its transport. A transport subclasses those that it needs.

As they stand, they describe one that plays each frame as it is pulled and can do nothing else.
"""

from typing import Protocol

from offhook.core.audio import Samples
from offhook.core.errors import Failure
from offhook.runtime.history import ReplyHistory


class AudioSink(Protocol):
    """What a caller talks to. A `Session` is one."""

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None: ...
    def pull_frame(self) -> Samples | None: ...
    def press_key(self, digit: str) -> None: ...


class Exchange(Protocol):
    """The server's side of a transfer."""

    def check(self, to: str, suggested: bool) -> None:
        """Raise unless a call may go there. `suggested`: a caller or a chat model chose it."""

    async def warm_transfer(self, call_id: str, to: str, briefing: str) -> str: ...


class PlayoutQueue:
    """The audio that waits at the other end, such as in a carrier's buffer."""

    paced = True
    """Audio goes both ways in real time, which the echo guard relies on."""

    @property
    def unplayed(self) -> float:
        """Seconds of the frames pulled that it has not yet confirmed playing. At most 4."""
        return 0.0

    def wants(self, queued: float) -> bool:
        """Whether to take a frame now, of the `queued` seconds that are ready."""
        return True

    def taken(self) -> None:
        """A frame of sound has been pulled, and counts as unplayed from now."""

    def clear(self) -> bool:
        """The agent must fall silent now. Returns whether there was a queue to drop."""
        return False


class CallControl:
    transferring = False
    """The caller is being transferred, and hears nothing of this call unless that fails."""
    held = False
    """The other end has put the call on hold."""

    def send_key(self, key: str) -> bool:
        """Returns False if the wire has no signal for a key, which is then played as a tone."""
        return False

    async def transfer(self, number: str) -> str:
        """Returns the carrier's result once the other party has answered."""
        raise Failure("this kind of call cannot be transferred")

    async def hang_up(self) -> None:
        """The call has ended, for whatever reason: close its connection."""


class ReplyView(Protocol):
    """What a transport may know of a reply."""

    history: ReplyHistory
    text_only: bool
    error: str | None
    """Why it failed, in the words for a client."""

    @property
    def cancelled(self) -> bool: ...


class TurnListener:
    """Follows the turns, for a protocol that reports more of them than a call's events do."""

    text_only = False
    """Replies that begin now are written and not spoken."""
    apologies = True
    """A failure is apologised for aloud."""

    def speech_began(self) -> None:
        pass

    def speech_ended(self, said: str) -> None:
        """`said` is now the caller's last message in the history, or is empty: it was no turn."""

    def speech_lost(self) -> None:
        """The recogniser failed on the speech that has just ended. The apology comes next."""

    def reply_began(self, reply: ReplyView, idle: bool) -> None:
        """It is no longer held. `idle`: the caller's silence brought it on."""

    def reply_ended(self, reply: ReplyView) -> None:
        """It has played, failed or been cancelled."""
