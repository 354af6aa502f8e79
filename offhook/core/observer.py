"""How metrics, traces and records follow a call, without the call knowing any of them."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, Self

from offhook.core.audio import Samples
from offhook.core.events import Event


class CallObserver:
    """Sees one call. Its methods run on the event loop, so they must be quick."""

    def note(self, event: Event) -> None:
        """An event that the client is sent, or one given to `note`."""

    def on_caller_audio(self, samples: Samples) -> None:
        """Audio from the caller, at 16 kHz."""

    def on_agent_audio(self, frame: Samples | None) -> None:
        """The 20 ms that went to the caller, at the call's sample rate. None is silence."""

    async def aclose(self) -> None:
        """The call has ended, and so have its tools and hooks."""


class ObservedCall(Protocol):
    id: str

    def note(self, event: Event) -> None: ...


current_call: ContextVar[ObservedCall | None] = ContextVar("current_call", default=None)
"""The call on whose behalf the present code runs."""


@contextmanager
def on_behalf_of(call: ObservedCall | None) -> Iterator[None]:
    """Run a block for this call. Tasks and timers that it starts are the call's for good."""
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)


def note(type: str, **facts: Any) -> None:
    """Tell the present call's observers of something that its client is not told."""
    if call := current_call.get():
        call.note({"type": type, **facts})


class ModelRequest:
    """Notes a `request` to a model now, and its one `response` on `end` or on leaving a `with`."""

    _ids = itertools.count(1)

    def __init__(self, engine: str, **facts: Any) -> None:
        self.facts: dict[str, Any] = {}
        """Of the response, so far."""
        self._call = current_call.get()  # a generator may be closed from anywhere
        self._names = {"id": next(self._ids), "engine": engine}
        self._began = time.monotonic()
        if self._call:
            self._call.note({"type": "request", **self._names, **facts})

    def answering(self) -> None:
        """Some of the answer has come."""
        self.facts.setdefault("first_ms", self._ms())

    def end(self, outcome: str, **facts: Any) -> None:
        call, self._call = self._call, None
        if call:
            facts |= self.facts | {"outcome": outcome, "ms": self._ms()}
            call.note({"type": "response", **self._names, **facts})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.end("error" if isinstance(error, Exception) else "cancelled" if error else "done")

    def _ms(self) -> int:
        return round((time.monotonic() - self._began) * 1000)
