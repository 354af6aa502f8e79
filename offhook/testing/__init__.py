"""Test an agent's whole conversation in milliseconds, with no speech models."""

from offhook.testing.chat import ScriptedChat, tool_call
from offhook.testing.conversation import Conversation

__all__ = ["Conversation", "ScriptedChat", "tool_call"]
