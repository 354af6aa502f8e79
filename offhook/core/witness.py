"""How metrics, traces and records follow a call, without the call knowing any of them."""

from contextvars import ContextVar
from typing import Any, Protocol

from offhook.core.audio import Samples
from offhook.core.events import Event


class Witness:
    """Sees one call. Its methods run on the event loop, so they must be quick."""

    def note(self, event: Event) -> None:
        """An event that the client is sent, or one given to `note`."""

    def heard(self, samples: Samples) -> None:
        """Audio from the caller, at 16 kHz."""

    def played(self, frame: Samples | None) -> None:
        """The 20 ms that went to the caller, at the call's rate. None is silence."""

    async def aclose(self) -> None:
        """The call has ended, and so have its tools and hooks."""


class Watched(Protocol):
    id: str

    def note(self, event: Event) -> None: ...


watched: ContextVar[Watched | None] = ContextVar("watched", default=None)
"""The call on whose behalf the present code runs."""


def note(type: str, **facts: Any) -> None:
    """Tell the present call's witnesses of something that its client is not told."""
    if call := watched.get():
        call.note({"type": type, **facts})
