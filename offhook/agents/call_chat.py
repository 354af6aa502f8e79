"""A call's view of a chat model: its observers see each request, and its usage counts it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from offhook.core.call import Usage
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.observer import ModelRequest
from offhook.engines.metering import counting_tokens


class CallChat:
    def __init__(self, model: ChatModel, usage: Usage) -> None:
        self._model: ChatModel = model._model if isinstance(model, CallChat) else model
        self._usage = usage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall, None]:
        """Yield the reply's text. Tool calls follow it only if `tools` were offered."""
        async with aclosing(self.reply(messages, tools)) as reply:
            async for item in reply:
                if tools or isinstance(item, str):
                    yield item

    async def reply(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]]
    ) -> AsyncGenerator[str | ToolCall, None]:
        """Yield the reply's text, and its calls even of tools that do not exist."""
        names = [tool.get("function", {}).get("name") for tool in tools]
        sent = [dict(each) for each in messages]
        with ModelRequest("chat", messages=sent, tools=names) as request:
            facts, reply = request.facts, self._model.stream(messages, tools)
            facts |= {"text": "", "tool_calls": []}
            async with aclosing(counting_tokens(reply, [*messages, *tools], self._usage)) as stream:
                async for item in stream:
                    request.answering()
                    if isinstance(item, Tokens):
                        facts["tokens"] = asdict(item)
                        continue
                    if isinstance(item, ToolCall):
                        asked = {"id": item.id, "name": item.name, "arguments": item.arguments}
                        facts["tool_calls"].append(asked)
                    else:
                        facts["text"] += item
                    yield item
