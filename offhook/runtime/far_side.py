"""What a call may ask of the far end of its line, and what it tells it."""

from typing import TYPE_CHECKING

from offhook.core.errors import OffhookError

if TYPE_CHECKING:
    from offhook.runtime.reply import Reply


class FarSide:
    """As it stands, one that plays each frame when it is sent. A phone bridge overrides it."""

    paced = True
    """Audio goes both ways in real time, which the echo guard relies on."""
    text_only = False
    """Replies that begin now are written and not spoken."""
    apologies = True
    """A failure is apologised for aloud."""
    away = False
    """The caller is being transferred, and hears nothing of this call unless that fails."""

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

    async def transfer(self, number: str) -> str:
        raise OffhookError("this kind of call cannot be transferred")

    # The course of the turns, for a protocol that reports more of it than a call's events do

    def speech_began(self) -> None:
        pass

    def speech_ended(self, said: str) -> None:
        """`said` is now the caller's last message in the history, or is empty: it was no turn."""

    def speech_lost(self) -> None:
        """The recogniser failed on the speech that has just ended. The apology comes next."""

    def reply_began(self, reply: "Reply", idle: bool) -> None:
        """It is no longer held. `idle`: the caller's silence brought it on."""

    def reply_ended(self, reply: "Reply") -> None:
        """It has played, failed or been cancelled."""
