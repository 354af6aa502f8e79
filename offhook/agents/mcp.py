"""The tools of an MCP server, through the official SDK."""

import asyncio
import functools
import json
import re
from collections.abc import Collection, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any

from offhook.agents.tools import Tool
from offhook.core.call import Call
from offhook.core.errors import BackendError, OffhookError, describe

if TYPE_CHECKING:
    from mcp import Client

_CONNECT_SECONDS = 60.0  # a command may have to install its server first
_MAX_PAGES = 20


class MCPTools:
    """Put one among a `ChatAgent`'s tools. All calls share its connection.

    `server` is a URL, a command as a list of words, or anything else that `mcp.Client` takes.
    `only` names the tools to offer. After a failure, the next use connects again.
    """

    def __init__(self, server: Any, *, only: Collection[str] | None = None) -> None:
        try:
            import mcp
        except ImportError:
            how = "in offhook's folder, run pip install '.[mcp]'"
            raise OffhookError(f"MCP tools need their SDK; {how}") from None
        if isinstance(server, list | tuple):
            server = mcp.StdioServerParameters(command=server[0], args=list(server[1:]))
        self._open = functools.partial(mcp.Client, server)
        self._gone = (mcp.ConnectionClosedError, OSError)
        self._only = only
        self._tools: Sequence[Tool] | None = None
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client | BackendError]

    async def list_tools(self) -> Sequence[Tool]:
        if self._tools is None:
            client, listed, cursor = await self._connected(), [], None
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed += page.tools
                if not (cursor := page.next_cursor):
                    break
            if missing := set(self._only or ()) - {tool.name for tool in listed}:
                raise OffhookError(f"the MCP server has no tool named {min(missing)}")
            self._tools = [
                Tool(
                    re.sub(r"[^\w-]", "_", tool.name)[:64],  # all that chat services allow
                    tool.description or "",
                    tool.input_schema,
                    functools.partial(self._run, tool.name),
                )
                for tool in listed
                if self._only is None or tool.name in self._only
            ]
        return self._tools

    async def aclose(self) -> None:
        if holder := self._holder:
            self._holder = None
            holder.cancel()
            await asyncio.wait([holder])

    async def _run(self, name: str, call: Call, arguments: dict[str, Any]) -> str:
        client = await self._connected()
        try:
            result = await client.call_tool(name, arguments)
        except self._gone:
            await self.aclose()
            raise BackendError("the MCP server closed the connection") from None
        text = "\n".join(getattr(part, "text", f"[{part.type}]") for part in result.content)
        if result.is_error:
            raise OffhookError(f"the tool failed: {text or 'no reason given'}")
        return text or json.dumps(result.structured_content)

    async def _connected(self) -> "Client":
        loop = asyncio.get_running_loop()  # each of a user's tests may have its own
        if self._holder is None or self._holder.done() or self._holder.get_loop() is not loop:
            self._client = loop.create_future()
            self._holder = asyncio.create_task(self._hold(self._client), context=Context())
        if isinstance(client := await asyncio.shield(self._client), BackendError):
            raise client
        return client

    async def _hold(self, connected: "asyncio.Future[Client | BackendError]") -> None:
        """The SDK must be entered and left in one task, and no call's task lives long enough."""
        cause: BaseException = ConnectionError("closed")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as deadline, self._open() as client:
                deadline.reschedule(None)
                connected.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
        finally:
            if not connected.done():
                connected.set_result(BackendError(f"cannot use the MCP server: {describe(cause)}"))
