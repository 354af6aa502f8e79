"""offhook: a real-time duplex voice agent runtime.

Names load on first use, so that importing one module does not import every dependency.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offhook.agents.chat import ChatAgent as ChatAgent
    from offhook.core.app import App as App
    from offhook.core.app import Rejected as Rejected
    from offhook.core.call import Call as Call
    from offhook.core.call import speculative as speculative
    from offhook.core.errors import OffhookError as OffhookError
    from offhook.core.turn_options import TurnOptions as TurnOptions
    from offhook.serving import serve as serve
    from offhook.tts.text.splitter import Splitter as Splitter

_HOMES = {
    "App": "core.app",
    "Call": "core.call",
    "ChatAgent": "agents.chat",
    "OffhookError": "core.errors",
    "Rejected": "core.app",
    "Splitter": "tts.text.splitter",
    "TurnOptions": "core.turn_options",
    "serve": "serving",
    "speculative": "core.call",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offhook' has no attribute {name!r}")
    return getattr(import_module(f"offhook.{_HOMES[name]}"), name)
