"""The chat model interface. Messages have the shape of OpenAI's chat completions."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Message = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it, so it may be invalid."""

    def as_json(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Tokens:
    """What one request used."""

    prompt: int
    completion: int


class ChatModel(Protocol):
    def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        """Yield text deltas, then whole tool calls, then the usage if it is known.

        `tools` are in OpenAI's shape. Cancelling or closing the generator stops the request.
        """
