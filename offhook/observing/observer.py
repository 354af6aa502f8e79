"""A server's metrics and traces."""

from collections.abc import Callable

from offhook.core.call import Call
from offhook.core.witness import Witness
from offhook.engines import Engines
from offhook.settings import Settings


class Observer:
    def __init__(self, settings: Settings, engines: Engines, calls: Callable[[], int]) -> None:
        """`calls` reads how many are in progress."""

    def start(self) -> None:
        """Called on the event loop, before the server listens."""

    def witnesses(self, call: Call) -> list[Witness]:
        return []

    def refused(self, status: int) -> None:
        """A request was answered with this error status."""

    def exposition(self) -> tuple[bytes, str]:
        """The body of `/metrics`, and its content type."""
        raise NotImplementedError

    async def aclose(self) -> None:
        pass
