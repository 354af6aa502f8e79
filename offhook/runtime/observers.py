"""The witnesses of one call. One that fails is dropped, and the call goes on."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable

from offhook.core.audio import Samples
from offhook.core.events import Event
from offhook.core.observer import CallObserver, on_behalf_of

log = logging.getLogger(__name__)


class CallObservers(CallObserver):
    def __init__(self, id: str, each: Iterable[CallObserver] = ()) -> None:
        self.id = id
        self._all = list(each)
        self._working = self._all
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def note(self, event: Event) -> None:
        if threading.get_ident() == self._thread:
            self._tell(lambda observer: observer.note(event))
        else:  # a tool's thread
            self._loop.call_soon_threadsafe(self.note, event)

    def on_caller_audio(self, samples: Samples) -> None:
        self._tell(lambda observer: observer.on_caller_audio(samples))

    def on_agent_audio(self, frame: Samples | None) -> None:
        self._tell(lambda observer: observer.on_agent_audio(frame))

    async def aclose(self) -> None:
        # A kept-alive connection may refer to this object for long after.
        each, self._all, self._working = self._all, [], []
        for observer in each:
            try:
                await observer.aclose()
            except Exception:
                self._failed(observer)

    def _tell(self, action: Callable[[CallObserver], None]) -> None:
        for observer in self._working:
            try:
                action(observer)
            except Exception:
                self._failed(observer)
                self._working = [other for other in self._working if other is not observer]

    def _failed(self, observer: CallObserver) -> None:
        with on_behalf_of(self):
            log.exception("%s failed", type(observer).__name__)
