"""offhook: a real-time duplex voice agent runtime.

Names load on first use, so that importing one module does not import every dependency.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offhook.agents.chat import ChatAgent as ChatAgent
    from offhook.agents.cumulative import cumulative as cumulative
    from offhook.agents.mcp import MCPTools as MCPTools
    from offhook.core.app import App as App
    from offhook.core.app import Rejected as Rejected
    from offhook.core.call import Call as Call
    from offhook.core.call import speculative as speculative
    from offhook.core.errors import OffhookError as OffhookError
    from offhook.core.recogniser import Recogniser as Recogniser
    from offhook.core.recogniser import RecogniserOptions as RecogniserOptions
    from offhook.core.recogniser import Transcript as Transcript
    from offhook.core.synthesizer import AudioDelta as AudioDelta
    from offhook.core.synthesizer import Synthesizer as Synthesizer
    from offhook.core.synthesizer import VoiceOptions as VoiceOptions
    from offhook.core.synthesizer import Word as Word
    from offhook.core.turn_options import TurnOptions as TurnOptions
    from offhook.server.run import serve as serve
    from offhook.stt.transcriber import Transcription as Transcription
    from offhook.stt.utterances import Utterances as Utterances
    from offhook.tts.cumulative import CumulativeVoice as CumulativeVoice
    from offhook.tts.text.splitter import Splitter as Splitter

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime would report to its makers

_HOMES = {
    "App": "core.app",
    "AudioDelta": "core.synthesizer",
    "Call": "core.call",
    "ChatAgent": "agents.chat",
    "CumulativeVoice": "tts.cumulative",
    "MCPTools": "agents.mcp",
    "OffhookError": "core.errors",
    "Recogniser": "core.recogniser",
    "RecogniserOptions": "core.recogniser",
    "Rejected": "core.app",
    "Splitter": "tts.text.splitter",
    "Synthesizer": "core.synthesizer",
    "Transcript": "core.recogniser",
    "Transcription": "stt.transcriber",
    "TurnOptions": "core.turn_options",
    "Utterances": "stt.utterances",
    "VoiceOptions": "core.synthesizer",
    "Word": "core.synthesizer",
    "cumulative": "agents.cumulative",
    "serve": "server.run",
    "speculative": "core.call",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offhook' has no attribute {name!r}")
    return getattr(import_module(f"offhook.{_HOMES[name]}"), name)
