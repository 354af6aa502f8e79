import sys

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
