"""An engine with another behind it, and which of the two to use."""

import asyncio
import contextvars
import logging
import time
from dataclasses import replace
from typing import Any, Generic, TypeVar

from offhook.core.capabilities import capabilities_of
from offhook.core.observer import note
from offhook.engines.service import Refused

Engine = TypeVar("Engine")
log = logging.getLogger(__name__)

_OF_EITHER = ("partials", "end_of_turn", "alternatives", "tools")  # capabilities
_CHEAP = 0.5  # seconds: a failure as quick as this costs a turn less than giving up on the backend
_OF_THE_REQUEST = (200, 400, 413, 422)  # 200 is a reply that is empty or filtered


class Failover(Generic[Engine]):
    """A backend that kept a caller waiting, or broke off, is down until a probe succeeds.

    The probe runs beside a turn and never in its way. A quick refusal takes nothing down, since
    it may be about that one request, and nor does a slow one that says so.
    """

    _role: str

    def __init__(self, primary: Engine, fallback: Engine, rest: float = 15.0) -> None:
        """It keeps the primary's capabilities. `rest` is the seconds between probes."""
        own, other = capabilities_of(primary), capabilities_of(fallback)
        gained: dict[str, Any] = {name: True for name in _OF_EITHER if getattr(other, name)}
        self.capabilities = replace(own, **gained)
        self._primary = primary
        self._fallback = fallback
        self._rest = rest
        self._down_at: float | None = None
        self._probing: asyncio.Task[None] | None = None

    def usable(self) -> bool:
        if self._down_at is None:
            return True
        if not self._probing and time.monotonic() >= self._down_at + self._rest:
            self._probing = asyncio.create_task(self._try(), context=contextvars.Context())
        return False

    def failed(self, error: Exception, began: float | None = None) -> None:
        """`began` is when a request began that failed with nothing used, by `time.monotonic`."""
        log.warning("the %s backend failed; using its fallback", self._role, exc_info=error)
        note("failover", engine=self._role)
        if isinstance(error, Refused) and error.status in _OF_THE_REQUEST:
            return
        if began is None or time.monotonic() - began > _CHEAP:
            self._down_at = time.monotonic()

    async def aclose(self) -> None:
        if probing := self._probing:
            probing.cancel()
            await asyncio.wait([probing])

    async def _probe(self) -> None:
        """Make a tiny request of the primary engine."""
        raise NotImplementedError

    async def _try(self) -> None:
        try:
            await self._probe()
        except Exception:
            self._down_at = time.monotonic()
        else:
            self._down_at = None
            log.info("the %s backend answers again", self._role)
        finally:
            self._probing = None
