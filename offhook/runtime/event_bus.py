"""Where a call's events and failures go: to its client, its witnesses and the log."""

import logging
from collections.abc import Callable

from offhook.core import events
from offhook.core.errors import describe, for_client, own_words
from offhook.core.events import Event
from offhook.core.observer import on_behalf_of
from offhook.runtime.observers import CallObservers

log = logging.getLogger(__name__)


class EventBus:
    """A `debug_errors` one tells the client the whole cause of a failure, as a developer wants."""

    def __init__(self, observers: CallObservers, debug_errors: bool) -> None:
        self.observers = observers
        self.listeners: list[Callable[[Event], None]] = []
        self.closed = False
        self._debug_errors = debug_errors
        self._early: list[Event] | None = []  # from the start hook, before anyone listens

    def connect(self) -> None:
        self.observers.note({"type": "connected"})
        early, self._early = self._early or [], None
        for event in early:
            self._tell(event)

    def emit(self, event: Event) -> None:
        if self.closed:
            return
        self.observers.note(event)
        if not self.listeners and self._early is not None:
            self._early.append(event)
        else:
            self._tell(event)

    def failure(self, source: str, error: BaseException) -> str:
        """Log and note that the agent, the voice or the like failed. Returns the client's words."""
        with on_behalf_of(self.observers):
            log.error("the %s failed", source, exc_info=error)
        causes = {"cause": own_words(error), "detail": describe(error)}
        self.observers.note({"type": "failure", "source": source, **causes})
        return for_client(f"the {source}", error, self._debug_errors)

    def report(self, source: str, error: BaseException) -> None:
        """`failure`, and the client is told now."""
        self.emit(events.error(self.failure(source, error)))

    def _tell(self, event: Event) -> None:
        for listener in tuple(self.listeners):
            listener(event)
