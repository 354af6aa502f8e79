"""What an HTTP request said of a call, kept until that call's socket arrives."""

import time
import uuid
from collections.abc import Mapping

from offhook.signaling.http import Refusal

LIFE = 60.0
MAX_TICKETS = 2_000
MAX_PARAMETERS = 64
MAX_PARAMETER = 499  # characters of a name and its value together, which is Twilio's limit


def checked(parameters: Mapping[str, str]) -> dict[str, str]:
    if len(parameters) > MAX_PARAMETERS:
        raise Refusal(400, f"a call may have at most {MAX_PARAMETERS} parameters")
    for name, value in parameters.items():
        if len(name) + len(value) > MAX_PARAMETER:
            raise Refusal(
                400, f"a parameter may have at most {MAX_PARAMETER} characters", name[:50]
            )
    return dict(parameters)


class Tickets:
    """A ticket cannot be guessed and works once, so it also proves who holds it."""

    def __init__(self) -> None:
        self._issued: dict[str, tuple[float, dict[str, str]]] = {}

    def issue(self, metadata: dict[str, str]) -> str:
        now = time.monotonic()
        while self._issued and self._issued[oldest := next(iter(self._issued))][0] <= now:
            del self._issued[oldest]
        if len(self._issued) >= MAX_TICKETS:
            raise Refusal(503, f"{MAX_TICKETS:,} calls have been announced and not connected")
        ticket = str(uuid.uuid4())
        self._issued[ticket] = (now + LIFE, metadata)
        return ticket

    def redeem(self, ticket: str) -> dict[str, str] | None:
        until, metadata = self._issued.pop(ticket, (0.0, None))
        return metadata if time.monotonic() < until else None
