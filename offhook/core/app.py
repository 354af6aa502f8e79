"""An agent together with the hooks around its calls."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from offhook.core.call import Agent, Call
from offhook.core.errors import OffhookError


class Rejected(OffhookError):
    """Raise it from `on_start` to refuse a call. The caller sees the message."""

    def __init__(self, *message: object, sip_status: int = 403) -> None:
        """A SIP caller gets `sip_status`, such as 486 for busy or 404 for no such number."""
        if not 400 <= sip_status < 700 or sip_status in (401, 407):
            raise ValueError("sip_status must be from 400 to 699, and not a challenge")
        super().__init__(*message)
        self.sip_status = sip_status


@dataclass(frozen=True)
class App:
    """Hooks may be async or plain; a plain one runs in a thread."""

    agent: Agent
    """Answers the caller."""
    _: KW_ONLY
    on_start: Callable[[Call], Any] | None = None
    """Runs before the call is answered. It may set the agent, voice, language and greeting."""
    on_answer: Callable[[Call], Any] | None = None
    """Runs on an outbound call once `call.answered_by` is known, before anything is said."""
    on_app: Callable[[Call, Any], Any] | None = None
    """Gets the data of each `app` event from the client, in order."""
    on_end: Callable[[Call], Any] | None = None
    """Runs once for every call that was not rejected, after its tools have finished."""
