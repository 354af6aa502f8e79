"""A chat model with another behind it."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from offhook.core.capabilities import Capabilities
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.engines.failover import Failover

NO_TOOLS = (
    "Your tools are out of order, so you cannot look anything up or do anything. "
    "If you are asked to, say so, and ask the caller to try again in a moment."
)


class FallbackChat:
    """A reply that has begun is never begun again: it fails, and the next one falls back.

    A fallback that cannot call tools answers without them, and is told that it has none. It is a
    poor substitute then, so the primary is asked first even while it counts as down.
    """

    def __init__(self, primary: ChatModel, fallback: ChatModel) -> None:
        self.failover = Failover("chat", self._probe)
        self._primary = primary
        self._fallback = fallback
        self.capabilities = Capabilities(tools=self.calls_tools)

    @property
    def throttled(self) -> bool:
        return any(getattr(each, "throttled", False) for each in (self._primary, self._fallback))

    @property
    def calls_tools(self) -> bool:
        return any(calls_tools(each) for each in (self._primary, self._fallback))

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        loses_tools = bool(tools) and not calls_tools(self._fallback)
        if self.failover.usable() or loses_tools:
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
        if loses_tools:
            messages, tools = [*messages, {"role": "system", "content": NO_TOOLS}], ()
        async with aclosing(self._fallback.stream(messages, tools)) as stream:
            async for item in stream:
                yield item

    async def _probe(self) -> None:
        asked = [{"role": "user", "content": "Say hi."}]
        async with aclosing(self._primary.stream(asked, ())) as reply:
            async for _ in reply:
                pass


def calls_tools(model: ChatModel) -> bool:
    return getattr(model, "calls_tools", True)
