"""A chat model whose requests the call's witnesses see."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.witness import Request


def witnessed(model: ChatModel) -> ChatModel:
    return model if isinstance(model, _Witnessed) else _Witnessed(model)


class _Witnessed:
    def __init__(self, model: ChatModel) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        names = [tool.get("function", {}).get("name") for tool in tools]
        with Request("chat", messages=[dict(each) for each in messages], tools=names) as request:
            facts = request.facts
            facts |= {"text": "", "tool_calls": []}
            async with aclosing(self._model.stream(messages, tools)) as stream:
                async for item in stream:
                    request.answering()
                    if isinstance(item, ToolCall):
                        facts["tool_calls"].append(asdict(item))
                    elif isinstance(item, Tokens):
                        facts["tokens"] = asdict(item)
                    else:
                        facts["text"] += item
                    yield item
