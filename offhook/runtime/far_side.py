"""What a call may ask of the far end of its line."""

from offhook.core.errors import OffhookError


class FarSide:
    """As it stands, one that plays each frame when it is sent. A phone bridge overrides it."""

    @property
    def unplayed(self) -> float:
        """Seconds of the frames pulled that it has not yet confirmed playing. At most 2."""
        return 0.0

    def taken(self) -> None:
        """A frame of sound has been pulled, and counts as unplayed from now."""

    def clear(self) -> bool:
        """The agent must fall silent now. Returns whether there was a queue to drop."""
        return False

    async def transfer(self, number: str) -> str:
        raise OffhookError("this kind of call cannot be transferred")
