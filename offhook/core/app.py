"""An agent together with the hooks around its calls."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from offhook.core.call import Agent, Call
from offhook.core.errors import OffhookError


class Rejected(OffhookError):
    """Raise it from `on_start` to refuse a call. The caller sees the message."""


@dataclass(frozen=True)
class App:
    """Hooks may be async or plain; a plain one runs in a thread."""

    agent: Agent
    _: KW_ONLY
    on_start: Callable[[Call], Any] | None = None
    """Runs before the call is answered. It may set the agent, voice, language and greeting."""
    on_app: Callable[[Call, Any], Any] | None = None
    """Gets the data of each `app` event from the client, in order."""
    on_end: Callable[[Call], Any] | None = None
    """Runs once for every call that was not rejected, after its tools have finished."""
