"""offhook: a real-time duplex voice agent runtime.

Names load on first use, so that importing one module does not import every dependency.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offhook.agents.chat import ChatAgent as ChatAgent
    from offhook.core.call import Call as Call
    from offhook.core.errors import OffhookError as OffhookError
    from offhook.tts.splitter import Splitter as Splitter

_HOMES = {
    "Call": "core.call",
    "ChatAgent": "agents.chat",
    "OffhookError": "core.errors",
    "Splitter": "tts.splitter",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offhook' has no attribute {name!r}")
    return getattr(import_module(f"offhook.{_HOMES[name]}"), name)
