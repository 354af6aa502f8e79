"""A call's view of a chat model: its observers see each request, and its usage counts it."""

import json
import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from offhook.core.call import Usage
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.observer import ModelRequest

_BYTES_PER_TOKEN = 4  # bytes follow tokens across scripts better than characters do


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
            facts, meter = request.facts, _UsageMeter(self._usage, [*messages, *tools])
            facts |= {"text": "", "tool_calls": []}
            try:
                async with aclosing(self._model.stream(messages, tools)) as stream:
                    async for item in stream:
                        request.answering()
                        if isinstance(item, Tokens):
                            facts["tokens"] = asdict(item)
                            meter.settle(item)
                            continue
                        if isinstance(item, ToolCall):
                            asked = {"id": item.id, "name": item.name, "arguments": item.arguments}
                            facts["tool_calls"].append(asked)
                            meter.wrote(item.name + item.arguments)
                        else:
                            facts["text"] += item
                            meter.wrote(item)
                        yield item
            except Exception:
                if not (facts["text"] or facts["tool_calls"] or "tokens" in facts):
                    meter.settle(Tokens(0, 0))  # a refusal costs nothing
                raise


class _UsageMeter:
    """One request's share of the usage: an estimate from its start, until the service reports."""

    def __init__(self, usage: Usage, sent: Sequence[object]) -> None:
        self._usage = usage
        self._counted = Tokens(0, 0)
        self._written = 0  # bytes
        self._estimated = True
        usage.estimated_requests += 1
        size = len(json.dumps(sent, ensure_ascii=False, default=str).encode(errors="replace"))
        self._count(Tokens(math.ceil(size / _BYTES_PER_TOKEN), 0))

    def wrote(self, text: str) -> None:
        self._written += len(text.encode(errors="replace"))
        if self._estimated:
            self._count(Tokens(self._counted.prompt, math.ceil(self._written / _BYTES_PER_TOKEN)))

    def settle(self, tokens: Tokens) -> None:
        self._usage.estimated_requests -= self._estimated
        self._estimated = False
        self._count(tokens)

    def _count(self, tokens: Tokens) -> None:
        self._usage.prompt_tokens += tokens.prompt - self._counted.prompt
        self._usage.completion_tokens += tokens.completion - self._counted.completion
        self._counted = tokens
