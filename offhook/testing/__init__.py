"""Test an agent's whole conversation in milliseconds, and an engine against its interface."""

from offhook.testing.chat import ScriptedChat, tool_call
from offhook.testing.conformance import (
    check_chat_model,
    check_recogniser,
    check_synthesizer,
    check_transcriber,
)
from offhook.testing.conversation import Conversation
from offhook.testing.scripted_caller import ScriptedCaller

__all__ = [
    "Conversation",
    "ScriptedCaller",
    "ScriptedChat",
    "check_chat_model",
    "check_recogniser",
    "check_synthesizer",
    "check_transcriber",
    "tool_call",
]
