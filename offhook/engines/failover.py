"""Whether to use a backend or its fallback."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable

from offhook.core.observer import note
from offhook.engines.service import Refused

log = logging.getLogger(__name__)

REST = 15.0  # seconds between probes of a backend that is down
_CHEAP = 0.5  # seconds: a failure as quick as this costs a turn less than giving up on the backend
_OF_THE_REQUEST = (200, 400, 413, 422)  # 200 is a reply that is empty or filtered


class Failover:
    """A backend that kept a caller waiting, or broke off, is down until a probe succeeds.

    The probe runs beside a turn and never in its way. A quick refusal takes nothing down, since
    it may be about that one request, and nor does a slow one that says so.
    """

    def __init__(self, engine: str, probe: Callable[[], Awaitable[object]], rest: float) -> None:
        self._engine = engine
        self._probe = probe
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
        log.warning("the %s backend failed; using its fallback", self._engine, exc_info=error)
        note("failover", engine=self._engine)
        if isinstance(error, Refused) and error.status in _OF_THE_REQUEST:
            return
        if began is None or time.monotonic() - began > _CHEAP:
            self._down_at = time.monotonic()

    async def aclose(self) -> None:
        if probing := self._probing:
            probing.cancel()
            await asyncio.wait([probing])

    async def _try(self) -> None:
        try:
            await self._probe()
        except Exception:
            self._down_at = time.monotonic()
        else:
            self._down_at = None
            log.info("the %s backend answers again", self._engine)
        finally:
            self._probing = None
