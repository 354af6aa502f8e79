"""What a carrier's callbacks say of a transfer."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from offhook.core.validation import read_json
from offhook.transports.phone.stream import ANSWERED, CALLER_LEFT, FAILURES

_HANGUP_CAUSES = {
    "originator_cancel": CALLER_LEFT,
    "user_busy": "busy",
    "call_rejected": "busy",
    "timeout": "no-answer",
    "no_answer": "no-answer",
}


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
    with suppress(ValueError):
        match read_json(body, lenient=True):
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
