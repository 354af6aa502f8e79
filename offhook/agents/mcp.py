"""The tools of an MCP server, through the official SDK."""

import asyncio
import functools
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any

from offhook.agents.tools import Tool
from offhook.core.call import Call
from offhook.core.errors import BackendError, Failure, OffhookError, describe

if TYPE_CHECKING:
    import mcp

_CONNECT_SECONDS = 60.0  # a command may have to install its server first
_CLOSE_SECONDS = 2.0
_MAX_PAGES = 20
# What servers that predate the protocol's 404 answer, with a 400, for a session they do not have.
_NO_SESSION = re.compile(r"Bad Request: (No valid session ID|Server not initialized)")


class MCPTools:
    """Put one among a `ChatAgent`'s tools.

    All calls share its connection.

    `server` is a URL, a command as a list of words, or anything else that `mcp.Client` takes.
    `only` names the tools to offer. After a failure, the next use connects again. A request whose
    connection broke is not sent again, since the tool may have acted.
    """

    def __init__(self, server: Any, *, only: Collection[str] | None = None) -> None:
        try:
            import mcp
        except ImportError:
            how = "in offhook's folder, run pip install '.[mcp]'"
            raise OffhookError(f"MCP tools need their SDK; {how}") from None
        if isinstance(server, list | tuple):
            server = mcp.StdioServerParameters(command=server[0], args=list(server[1:]))
        # By default, one request's network error would end those of other calls too.
        is_url = isinstance(server, str)
        self._open = functools.partial(mcp.Client, server, keep_open_on_network_error=is_url)
        self._only = only
        self._tools: Sequence[Tool] | None = None
        self._connections: list[_Connection] = []

    async def list_tools(self) -> Sequence[Tool]:
        if self._tools is None:
            connection = self._connection()
            async with connection.client():
                listed = connection.tools
            if missing := set(self._only or ()) - {tool.name for tool in listed}:
                raise Failure(f"the MCP server has no tool named {min(missing)}")
            self._tools = [
                Tool(
                    re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64],  # all that chat services allow
                    tool.description or "",
                    tool.input_schema,
                    functools.partial(self._run, tool.name),
                )
                for tool in listed
                if self._only is None or tool.name in self._only
            ]
        return self._tools

    async def aclose(self) -> None:
        connections, self._connections = self._connections, []
        if alive := [each for each in connections if each.alive]:
            for connection in alive:
                connection.close()
            await asyncio.wait([connection.holder for connection in alive])

    async def _run(self, name: str, call: Call, arguments: dict[str, Any]) -> str:
        """The model reads the errors raised here, so they quote no cause: it may hold a key."""
        try:
            result = await self._call(name, arguments) or await self._call(name, arguments)
        except BackendError as error:
            raise BackendError(
                "the MCP server cannot be reached, so the tool did not run"
            ) from error
        if result is None:
            raise BackendError("the MCP server lost its session, so the tool did not run")
        text = "\n".join(getattr(part, "text", f"[{part.type}]") for part in result.content)
        if result.is_error:
            raise Failure("the tool failed", text or "no reason given")
        return text or json.dumps(result.structured_content)

    async def _call(
        self, name: str, arguments: dict[str, Any]
    ) -> "mcp.types.CallToolResult | None":
        """None if the server has lost the session, and so has not run the tool."""
        import mcp

        connection = self._connection()
        async with connection.client() as client:
            try:
                return await client.call_tool(name, arguments)
            except (mcp.ConnectionClosedError, OSError) as error:
                connection.retired = True
                cause = "the connection to the MCP server closed, and the tool may have acted"
                raise Failure(cause) from error
            except mcp.MCPError as error:
                if isinstance(error, mcp.SessionNotFoundError) or _NO_SESSION.match(error.message):
                    connection.retired = True
                    return None
                if error.code == mcp.types.INVALID_PARAMS:
                    raise Failure("bad arguments", error.message) from None
                # The SDK's code for an HTTP error with no JSON-RPC body, as from a proxy.
                connection.retired |= "error response" in error.message
                raise

    def _connection(self) -> "_Connection":
        self._connections = [each for each in self._connections if each.alive]
        if not self._connections or self._connections[-1].retired:
            self._connections.append(_Connection(self._open))
        return self._connections[-1]


class _Connection:
    """One session. Once it is `retired`, it closes when the requests still on it have ended."""

    def __init__(self, open: Callable[[], "mcp.Client"]) -> None:
        self.retired = False
        self.tools: list[mcp.types.Tool] = []
        self._users = 0
        self._client: asyncio.Future[mcp.Client | BackendError] = asyncio.Future()
        self.holder = asyncio.create_task(self._hold(open), context=Context())

    @property
    def alive(self) -> bool:
        """Each of a user's tests may have its own event loop."""
        return not self.holder.done() and self.holder.get_loop() is asyncio.get_running_loop()

    @asynccontextmanager
    async def client(self) -> AsyncIterator["mcp.Client"]:
        self._users += 1
        try:
            if isinstance(client := await asyncio.shield(self._client), BackendError):
                raise client
            yield client
        finally:
            self._users -= 1
            if self.retired and not self._users:
                self.close()

    def close(self) -> None:
        """The SDK then tells the server, and would wait for ever on one that has hung."""
        self.holder.cancel()
        again = asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self.holder.cancel)
        self.holder.add_done_callback(lambda _: again.cancel())

    async def _hold(self, open: Callable[[], "mcp.Client"]) -> None:
        """The SDK must be entered and left in one task, and no call's task lives long enough."""
        cause: BaseException = ConnectionError("closed")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as deadline, open() as client:
                # Unless it has listed the tools, the SDK does so after one has run, and a session
                # lost just then would look like one lost before.
                cursor = None
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    self.tools += page.tools
                    if not (cursor := page.next_cursor):
                        break
                deadline.reschedule(None)
                self._client.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
        finally:
            if not self._client.done():
                self._client.set_result(BackendError("cannot use the MCP server", describe(cause)))
