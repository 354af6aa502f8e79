"""A chat model that follows a script."""

import copy
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.errors import BackendError


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call in the script of a `ScriptedChat`."""
    return ToolCall("", name, json.dumps(arguments))


class ScriptedChat:
    """Gives its answers in order, one a request. Each is text, a `tool_call`, or a list of them."""

    capabilities = Capabilities()

    def __init__(self, *answers: str | ToolCall | Sequence[str | ToolCall]) -> None:
        self.requests: list[list[Message]] = []
        """The messages of each request so far."""
        self._answers = deque(answers)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        self.requests.append(copy.deepcopy(list(messages)))
        if not self._answers:
            raise BackendError(f"the scripted chat has no answer for request {len(self.requests)}")
        answer = self._answers.popleft()
        for n, item in enumerate([answer] if isinstance(answer, str | ToolCall) else answer):
            if isinstance(item, ToolCall):
                yield ToolCall(f"call_{len(self.requests)}_{n}", item.name, item.arguments)
            else:
                for token in re.findall(r"\s*\S+|\s+", item):
                    yield token
