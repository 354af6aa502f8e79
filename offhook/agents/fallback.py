"""A chat model with another behind it."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.failover import Failover


class FallbackChat:
    """A reply that has begun is never begun again: it fails, and the next one falls back."""

    def __init__(self, primary: ChatModel, fallback: ChatModel) -> None:
        self.failover = Failover("chat", self._probe)
        self._primary = primary
        self._fallback = fallback

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        if self.failover.usable():
            began, begun = time.monotonic(), False
            try:
                async with aclosing(self._primary.stream(messages, tools)) as stream:
                    async for item in stream:
                        begun = True
                        yield item
                return
            except Exception as error:
                self.failover.failed(error, None if begun else began)
                if begun:
                    raise
        async with aclosing(self._fallback.stream(messages, tools)) as stream:
            async for item in stream:
                yield item

    async def _probe(self) -> None:
        asked = [{"role": "user", "content": "Say hi."}]
        async with aclosing(self._primary.stream(asked, ())) as reply:
            async for _ in reply:
                pass
