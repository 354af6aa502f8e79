"""The witnesses of one call. One that fails is dropped, and the call goes on."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable

from offhook.core.audio import Samples
from offhook.core.events import Event
from offhook.core.observer import Witness, watching

log = logging.getLogger(__name__)


class Witnesses(Witness):
    def __init__(self, id: str, each: Iterable[Witness] = ()) -> None:
        self.id = id
        self._all = list(each)
        self._working = self._all
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def note(self, event: Event) -> None:
        if threading.get_ident() == self._thread:
            self._tell(lambda witness: witness.note(event))
        else:  # a tool's thread
            self._loop.call_soon_threadsafe(self.note, event)

    def heard(self, samples: Samples) -> None:
        self._tell(lambda witness: witness.heard(samples))

    def played(self, frame: Samples | None) -> None:
        self._tell(lambda witness: witness.played(frame))

    async def aclose(self) -> None:
        # A kept-alive connection may refer to this object for long after.
        each, self._all, self._working = self._all, [], []
        for witness in each:
            try:
                await witness.aclose()
            except Exception:
                self._failed(witness)

    def _tell(self, action: Callable[[Witness], None]) -> None:
        for witness in self._working:
            try:
                action(witness)
            except Exception:
                self._failed(witness)
                self._working = [other for other in self._working if other is not witness]

    def _failed(self, witness: Witness) -> None:
        with watching(self):
            log.exception("%s failed", type(witness).__name__)
