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
    from offhook.core.capabilities import Capabilities as Capabilities
    from offhook.core.chat import ChatModel as ChatModel
    from offhook.core.chat import Tokens as Tokens
    from offhook.core.chat import ToolCall as ToolCall
    from offhook.core.errors import BackendError as BackendError
    from offhook.core.errors import OffhookError as OffhookError
    from offhook.core.recogniser import Recogniser as Recogniser
    from offhook.core.recogniser import RecogniserOptions as RecogniserOptions
    from offhook.core.recogniser import RecogniserStream as RecogniserStream
    from offhook.core.recogniser import Transcript as Transcript
    from offhook.core.synthesizer import AudioDelta as AudioDelta
    from offhook.core.synthesizer import Synthesizer as Synthesizer
    from offhook.core.synthesizer import VoiceOptions as VoiceOptions
    from offhook.core.synthesizer import Word as Word
    from offhook.core.transcriber import TimedWord as TimedWord
    from offhook.core.transcriber import Transcriber as Transcriber
    from offhook.core.transcriber import Transcription as Transcription
    from offhook.core.turn_options import TurnOptions as TurnOptions
    from offhook.engines.spec import EngineSpec as EngineSpec
    from offhook.server.app import create_app as create_app
    from offhook.server.process import serve as serve
    from offhook.stt.utterances import Utterances as Utterances
    from offhook.tts.cumulative import CumulativeVoice as CumulativeVoice
    from offhook.tts.text.splitter import Splitter as Splitter

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime would report to its makers

_HOMES = {
    "App": "core.app",
    "AudioDelta": "core.synthesizer",
    "BackendError": "core.errors",
    "Call": "core.call",
    "Capabilities": "core.capabilities",
    "ChatAgent": "agents.chat",
    "ChatModel": "core.chat",
    "CumulativeVoice": "tts.cumulative",
    "EngineSpec": "engines.spec",
    "MCPTools": "agents.mcp",
    "OffhookError": "core.errors",
    "Recogniser": "core.recogniser",
    "RecogniserOptions": "core.recogniser",
    "RecogniserStream": "core.recogniser",
    "Rejected": "core.app",
    "Splitter": "tts.text.splitter",
    "Synthesizer": "core.synthesizer",
    "TimedWord": "core.transcriber",
    "Tokens": "core.chat",
    "ToolCall": "core.chat",
    "Transcriber": "core.transcriber",
    "Transcript": "core.recogniser",
    "Transcription": "core.transcriber",
    "TurnOptions": "core.turn_options",
    "Utterances": "stt.utterances",
    "VoiceOptions": "core.synthesizer",
    "Word": "core.synthesizer",
    "create_app": "server.app",
    "cumulative": "agents.cumulative",
    "serve": "server.process",
    "speculative": "core.call",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offhook' has no attribute {name!r}")
    return getattr(import_module(f"offhook.{_HOMES[name]}"), name)
