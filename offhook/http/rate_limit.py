"""How often something may happen."""

import math
import time
from collections.abc import Callable

from offhook.http.errors import Refusal

MESSAGES = 100  # a second, on a call's data channel
MESSAGE_BURST = 500


class RateLimit:
    """A token bucket. By default it holds a second's worth."""

    def __init__(
        self,
        what: str,
        per_second: float,
        burst: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._what = what
        self._per_second = per_second
        self._left = self._burst = burst or max(1.0, per_second)
        self._clock = clock
        self._counted_at = clock()

    def take(self, cost: int = 1) -> float:
        """Count `cost` and return 0, or else the seconds until one would be allowed."""
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self._left < 1:
            return (1 - self._left) / self._per_second
        self._left -= cost
        return 0.0

    def check(self, cost: int = 1) -> None:
        """Count `cost`, or refuse if not even one is left."""
        if wait := self.take(cost):
            why = f"too many {self._what}: the limit is {self._per_second:g} a second"
            raise Refusal(429, why, retry_after=math.ceil(wait))


def messages() -> RateLimit:
    return RateLimit("messages", MESSAGES, MESSAGE_BURST)
