"""A call's view of a chat model: its witnesses see each request, and its usage counts it."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from offhook.core.call import Usage
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.witness import Request

_BYTES_PER_TOKEN = 4


def witnessed(model: ChatModel, usage: Usage | None = None) -> "CallChat":
    return CallChat(model._model if isinstance(model, CallChat) else model, usage or Usage())


class CallChat:
    def __init__(self, model: ChatModel, usage: Usage) -> None:
        self._model = model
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
        with Request("chat", messages=[dict(each) for each in messages], tools=names) as request:
            facts, usage, failed = request.facts, self._usage, False
            facts |= {"text": "", "tool_calls": []}
            try:
                async with aclosing(self._model.stream(messages, tools)) as stream:
                    async for item in stream:
                        request.answering()
                        if isinstance(item, Tokens):
                            facts["tokens"] = asdict(item)
                            usage.prompt_tokens += item.prompt
                            usage.completion_tokens += item.completion
                            continue
                        if isinstance(item, ToolCall):
                            asked = {"id": item.id, "name": item.name, "arguments": item.arguments}
                            facts["tool_calls"].append(asked)
                        else:
                            facts["text"] += item
                        yield item
            except Exception:
                failed = True
                raise
            finally:
                written = [facts["text"], *facts["tool_calls"]]
                if "tokens" not in facts and (any(written) or not failed):  # a refusal is free
                    usage.prompt_tokens += _estimate([*messages, *tools])
                    usage.completion_tokens += _estimate(written)
                    usage.estimated_requests += 1


def _estimate(parts: Sequence[object]) -> int:
    """Bytes follow tokens across scripts better than characters do."""
    text = "".join(
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str)
        for part in parts
    )
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)
