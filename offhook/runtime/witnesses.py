"""The witnesses of one call. One that fails is dropped, and the call goes on."""

import logging
from collections.abc import Callable, Iterable

from offhook.core.audio import Samples
from offhook.core.events import Event
from offhook.core.witness import Witness

log = logging.getLogger(__name__)


class Witnesses(Witness):
    def __init__(self, id: str, each: Iterable[Witness] = ()) -> None:
        self.id = id
        self._all = list(each)
        self._working = self._all

    def note(self, event: Event) -> None:
        self._tell(lambda witness: witness.note(event))

    def heard(self, samples: Samples) -> None:
        self._tell(lambda witness: witness.heard(samples))

    def played(self, frame: Samples | None) -> None:
        self._tell(lambda witness: witness.played(frame))

    async def aclose(self) -> None:
        self._working = []
        for witness in self._all:
            try:
                await witness.aclose()
            except Exception:
                log.exception("call %s: %s failed", self.id, type(witness).__name__)

    def _tell(self, action: Callable[[Witness], None]) -> None:
        for witness in self._working:
            try:
                action(witness)
            except Exception:
                log.exception("call %s: %s failed", self.id, type(witness).__name__)
                self._working = [other for other in self._working if other is not witness]
