"""Where a call's events, audio and failures go: to its client, its observers and the log."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from offhook.core import events
from offhook.core.call import Usage
from offhook.core.errors import describe, for_client, own_words
from offhook.core.events import Event
from offhook.core.observer import CallObserver, on_behalf_of

log = logging.getLogger(__name__)


class EventBus:
    """With `debug_errors`, the client is told the whole cause of a failure."""

    def __init__(self, id: str, observers: Iterable[CallObserver], debug_errors: bool) -> None:
        self.id = id
        self.listeners: list[Callable[[Event], None]] = []
        self.closed = False
        self.usage: Usage | None = None
        """Where the engines that work for this call count what they are given."""
        self._observers = self._working = list(observers)
        self.debug_errors = debug_errors
        self._early: list[Event] | None = []  # from the start hook, before anyone listens
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def connect(self) -> None:
        self.note({"type": "connected"})
        early, self._early = self._early or [], None
        for event in early:
            self._send(event)

    def emit(self, event: Event) -> None:
        """Tell the observers and the client."""
        if not self.closed:
            self.note(event)
            self._send(event)

    def emit_now(self, event: Event) -> None:
        """Like `emit`, but it is not kept for those who will listen once the call connects."""
        self.note(event)
        for listener in tuple(self.listeners):
            listener(event)

    def tell(self, event: Event) -> None:
        """Tell the client alone."""
        if not self.closed:
            self._send(event)

    def observe(self, observer: CallObserver) -> None:
        self._working = [*self._working, observer]

    @contextmanager
    def observed(self, observer: CallObserver) -> Iterator[None]:
        self.observe(observer)
        try:
            yield
        finally:
            self._working = [other for other in self._working if other is not observer]

    def note(self, event: Event) -> None:
        """Tell the observers alone, from any thread."""
        self.on_loop(self.notify, lambda observer: observer.note(event))

    def notify(self, action: Callable[[CallObserver], None]) -> None:
        """An observer that fails is dropped, and the call goes on."""
        for observer in self._working:
            try:
                action(observer)
            except Exception:
                self._log_observer_error(observer)
                self._working = [other for other in self._working if other is not observer]

    def on_loop(self, action: Callable[..., None], *args: Any) -> None:
        """Run `action` now, or pass it from a tool's thread to the event loop, with its context."""
        if threading.get_ident() == self._thread:
            action(*args)
        else:
            self._loop.call_soon_threadsafe(action, *args)

    def failure(self, source: str, error: BaseException) -> str:
        """Log and note that the agent, the voice or the like failed. Returns the client's words."""
        with on_behalf_of(self):
            log.error("the %s failed", source, exc_info=error)
        causes = {"cause": own_words(error), "detail": describe(error)}
        self.note({"type": "failure", "source": source, **causes})
        return for_client(f"the {source}", error, self.debug_errors)

    def report(self, source: str, error: BaseException) -> None:
        """Like `failure`, and the client is told now."""
        self.emit(events.error(self.failure(source, error)))

    async def aclose(self) -> None:
        # A kept-alive connection may refer to this object for long after.
        observers, self._observers, self._working = self._observers, [], []
        for observer in observers:
            try:
                await observer.aclose()
            except Exception:
                self._log_observer_error(observer)

    def _send(self, event: Event) -> None:
        if not self.listeners and self._early is not None:
            self._early.append(event)
        for listener in tuple(self.listeners):
            listener(event)

    def _log_observer_error(self, observer: CallObserver) -> None:
        with on_behalf_of(self):
            log.exception("%s failed", type(observer).__name__)
