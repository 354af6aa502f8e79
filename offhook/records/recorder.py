"""Writes call records."""

from pathlib import Path

from offhook.core.call import Call
from offhook.core.clock import Clock
from offhook.core.witness import Witness


class Recorder:
    def __init__(self, folder: Path) -> None:
        """Raises `OffhookError` if the folder cannot be written to."""

    def witness(self, call: Call, clock: Clock, rate: int) -> Witness:
        """`rate` is that of the call's outgoing audio."""
        return Witness()

    async def aclose(self) -> None:
        pass
