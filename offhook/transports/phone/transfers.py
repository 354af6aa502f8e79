"""A transfer that is ringing, and what a carrier's callbacks say of it."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offhook.transports.phone.stream import Stream

ANSWERED, CALLER_LEFT = "answered", "caller-left"
FAILURES = {
    "busy": "the line was busy",
    "no-answer": "nobody answered",
    "failed": "the call could not be put through",
}
"""The other outcomes, by Twilio's names, with what the agent is told."""
_HANGUP_CAUSES = {
    "originator_cancel": CALLER_LEFT,
    "user_busy": "busy",
    "call_rejected": "busy",
    "timeout": "no-answer",
    "no_answer": "no-answer",
}


class Transfer:
    def __init__(self, line: "Stream", ticket: str) -> None:
        self.line = line
        self.ticket = ticket
        """Names it in the URL of its callbacks."""
        self.outcome: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def settle(self, outcome: str | None) -> None:
        """Carriers repeat their callbacks, so only the first outcome counts."""
        if outcome and not self.outcome.done():
            self.outcome.set_result(outcome)


class Transfers:
    """Those in progress on this node."""

    def __init__(self, new_ticket: Callable[[], str]) -> None:
        self._new_ticket = new_ticket
        self._open: dict[str, Transfer] = {}

    @contextmanager
    def open(self, line: "Stream") -> Iterator[Transfer]:
        transfer = Transfer(line, self._new_ticket())
        self._open[transfer.ticket] = transfer
        try:
            yield transfer
        finally:
            del self._open[transfer.ticket]

    def find(self, ticket: str) -> Transfer | None:
        return self._open.get(ticket)


def dial_outcome(form: Mapping[str, str]) -> str | None:
    """Of the `action` request of a `<Dial>`, or of the dialled party's `statusCallback`."""
    dialled, own = form.get("DialCallStatus"), form.get("CallStatus")
    if dialled is None:
        return ANSWERED if own in ("in-progress", "answered") else None
    if dialled in ("completed", "answered"):
        return ANSWERED
    if own == "completed":
        return CALLER_LEFT
    return dialled if dialled in FAILURES else "failed"


def call_control_event(body: bytes) -> dict[str, Any] | None:
    """The `data` of a webhook of Telnyx Call Control, or None if the body is not one."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"data": {"event_type": str(), "payload": dict()} as event}:
                return dict(event)
    return None


def call_control_outcome(event: Mapping[str, Any], call_id: str) -> str | None:
    """Events come for both legs: the caller's, which has `call_id`, and the dialled party's."""
    kind, leg = event["event_type"], event["payload"]
    if leg.get("call_control_id") == call_id:
        return CALLER_LEFT if kind == "call.hangup" else None
    if kind == "call.hangup":
        return _HANGUP_CAUSES.get(str(leg.get("hangup_cause")), "failed")
    return ANSWERED if kind == "call.answered" else None
