import asyncio
import socket
import sys
from contextlib import aclosing, asynccontextmanager

import pytest

import offhook
from offhook.agents.mcp import MCPTools
from offhook.testing import Conversation, ScriptedChat, tool_call

SERVER = '''
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def stock(item: str) -> str:
    """How many are left."""
    return f"7 of {item}"

@server.tool()
def crash() -> str:
    os._exit(1)

@server.tool()
def secret() -> str:
    return "not offered"

server.run()
'''


async def test_tools_of_a_real_server_which_is_started_again_after_a_crash():
    shop = MCPTools([sys.executable, "-c", SERVER], only=["stock", "crash"])
    asked = [tool_call("stock", item="tea"), tool_call("stock"), tool_call("secret")]
    chat = ScriptedChat(asked, tool_call("crash"), asked[0], "Seven.")
    try:
        assert (await shop.list_tools())[0].description == "How many are left."
        async with Conversation(offhook.ChatAgent(tools=[shop], filler=""), chat=chat) as caller:
            assert await caller.say("Any tea?") == "Seven."
    finally:
        await shop.aclose()
    good, invalid, hidden, crashed, again = (use.result for use in caller.tool_calls)
    assert good == again == "7 of tea"
    assert invalid.startswith("Error") and "item" in invalid
    assert "no tool named" in hidden and "closed" in crashed


async def test_a_server_that_cannot_start_is_named():
    with pytest.raises(offhook.OffhookError, match=r"MCP server.*no-such-program"):
        await MCPTools(["no-such-program"]).list_tools()


HTTP_SERVER = """
import os, socket, sys
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import JSONResponse

server, (fd, log, lost_status) = MCPServer("shop", log_level="CRITICAL"), sys.argv[1:]

@server.tool()
def order(item: str) -> str:
    with open(log, "a") as file:
        print(item, file=file)
    if item == "crash":
        os._exit(1)
    if item == "raise":
        raise RuntimeError("password=hunter2")
    return f"one {item}"

inner, sessions = server.streamable_http_app(), set()

async def app(scope, receive, send):
    '''A server of the protocol versions that have sessions.'''
    headers = dict(scope.get("headers", ()))
    session = headers.get(b"mcp-session-id")

    def refuse(message):
        error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": message}}
        return JSONResponse(error, 400)(scope, receive, send)

    async def watch(event):
        sessions.add(dict(event.get("headers", ())).get(b"mcp-session-id"))
        await send(event)

    if headers.get(b"mcp-protocol-version", b"") >= b"2026":
        await refuse("Bad Request: Missing session ID")
    elif lost_status == "400" and session and session not in sessions:
        await refuse("Bad Request: No valid session ID provided")
    else:
        await inner(scope, receive, watch)

listener = socket.socket(fileno=int(fd))
listener.listen()
print(flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
"""


@pytest.fixture
def port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@asynccontextmanager
async def running(port, log, lost_status=404):
    arguments = map(str, (port.fileno(), log, lost_status))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", HTTP_SERVER, *arguments),
        pass_fds=[port.fileno()],
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert await process.stdout.readline()
        yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.mark.parametrize("lost_status", [404, 400])
async def test_a_lost_session_is_opened_again_and_no_tool_runs_twice(port, tmp_path, lost_status):
    log = tmp_path / "orders"
    async with aclosing(MCPTools(f"http://127.0.0.1:{port.getsockname()[1]}/mcp")) as shop:
        async with running(port, log):
            [tool] = await shop.list_tools()
            assert await tool.run(None, {"item": "tea"}) == "one tea"
        async with running(port, log, lost_status):
            together = [tool.run(None, {"item": item}) for item in "abc"]
            assert await asyncio.gather(*together) == ["one a", "one b", "one c"]
            with pytest.raises(offhook.OffhookError, match="the tool failed") as raised:
                await tool.run(None, {"item": "raise"})
            assert "hunter2" not in str(raised.value)
            with pytest.raises(offhook.OffhookError, match="may have acted"):
                await tool.run(None, {"item": "crash"})
    assert sorted(log.read_text().split()) == ["a", "b", "c", "crash", "raise", "tea"]


async def test_the_model_is_not_told_the_address_of_a_server_that_is_gone(port, tmp_path):
    number = port.getsockname()[1]
    async with aclosing(MCPTools(f"http://127.0.0.1:{number}/mcp?key=hunter2")) as shop:
        async with running(port, tmp_path / "orders"):
            await shop.list_tools()
        port.close()
        chat = ScriptedChat(*[tool_call("order", item="tea")] * 2, "It is down.")
        async with Conversation(offhook.ChatAgent(tools=[shop], filler=""), chat=chat) as caller:
            assert await caller.say("Tea.") == "It is down."
    assert "cannot be reached, so the tool did not run" in caller.tool_calls[1].result
    assert "hunter2" not in str(chat.requests) and str(number) not in str(chat.requests)
