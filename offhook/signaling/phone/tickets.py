"""What an HTTP request said of a call, kept until that call's socket arrives."""

import math
import os
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from offhook.http.errors import Refusal

NAME_BYTES = 6  # of a node's name, at the start of a UUID
MAX_PARAMETERS = 64
MAX_PARAMETER = 499  # characters of a name and its value together, which is Twilio's limit

T = TypeVar("T")


def checked(parameters: Mapping[str, str]) -> dict[str, str]:
    if len(parameters) > MAX_PARAMETERS:
        raise Refusal(400, f"a call may have at most {MAX_PARAMETERS} parameters")
    for name, value in parameters.items():
        if len(name) + len(value) > MAX_PARAMETER:
            raise Refusal(
                400, f"a parameter may have at most {MAX_PARAMETER} characters", name[:50]
            )
    return dict(parameters)


def new_uuid(node: str | None) -> str:
    """It starts with the node's name, since a balancer sees nothing else of an AudioSocket call."""
    name = node.encode()[:NAME_BYTES].ljust(NAME_BYTES, b"\0") if node else b""
    return str(uuid.UUID(bytes=name + os.urandom(16 - len(name)), version=4))


class Tickets(Generic[T]):
    """A ticket works once, so one that cannot be guessed also proves who holds it."""

    def __init__(self, capacity: float = 2_000, life: float = 60.0) -> None:
        self._capacity, self._life = capacity, life
        self._issued: dict[str, tuple[float, T]] = {}

    def __contains__(self, ticket: str) -> bool:
        return ticket in self._issued

    def issue(self, ticket: str, details: T) -> str:
        now = time.monotonic()
        while self._issued and self._issued[oldest := next(iter(self._issued))][0] <= now:
            del self._issued[oldest]
        if len(self._issued) >= self._capacity:
            raise Refusal(503, f"{self._capacity:,} calls have been announced and not connected")
        self._issued[ticket] = (now + self._life, details)
        return ticket

    def waiting(self, patience: float) -> bool:
        """Whether one that was issued in the last `patience` seconds is still out."""
        until, _ = next(reversed(self._issued.values()), (-math.inf, None))
        return time.monotonic() < until - max(0.0, self._life - patience)

    def find(self, wanted: Callable[[T], bool]) -> str | None:
        """A ticket that is still good and whose details are `wanted`."""
        now = time.monotonic()
        good = (each for each, (until, it) in self._issued.items() if now < until and wanted(it))
        return next(good, None)

    def redeem(self, ticket: str) -> T | None:
        until, details = self._issued.pop(ticket, (0.0, None))
        return details if time.monotonic() < until else None
