"""A chat model made of a LiveKit Agents plugin."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from livekit.agents import llm

from offhook.core.capabilities import Capabilities
from offhook.core.chat import Attachments, Message, Tokens, ToolCall
from offhook.core.workers import Workers
from offhook.engines.livekit import Plugin
from offhook.engines.spec import EngineSpec
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.request import build_request

_MOST_SIGNATURES = 20_000


async def create(spec: EngineSpec, workers: Workers) -> "PluginChat":
    return PluginChat(await Plugin.load(spec, "LLM"))


def adapt(given: Any) -> "PluginChat":
    return PluginChat(Plugin.of(given))


class PluginChat:
    capabilities = Capabilities()

    def __init__(self, plugin: Plugin) -> None:
        self._plugin, self._model = plugin, plugin.make()
        self._dialect = Dialect(f"livekit {plugin.name}", quirks=Quirk.CALLS_NEED_TOOLS)

    async def check(self) -> None:
        """A wrong key shows only in a request, so this makes one and drops it at its first word."""
        async with aclosing(self.stream([{"role": "user", "content": "Say hi."}])) as reply:
            await anext(reply, None)

    async def aclose(self) -> None:
        await self._plugin.release(self._model)
        await self._plugin.aclose()

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        plugin, request = self._plugin, build_request(messages, tools, self._dialect)
        asked = {
            "chat_ctx": llm.ChatContext(_items(request["messages"])),
            "tools": [_tool(tool["function"]) for tool in request.get("tools", ())],
            **({"tool_choice": request["tool_choice"]} if "tool_choice" in request else {}),
        }
        try:
            stream = plugin.run(self._model.chat, conn_options=plugin.connection, **asked)
        except Exception as error:
            raise plugin.error(error) from None
        calls, tokens = list[ToolCall](), list[Tokens]()
        async with aclosing(plugin.read(stream, llm.ChatChunk.has_response)) as chunks:
            async for chunk in chunks:
                if used := chunk.usage:
                    tokens = [Tokens(used.prompt_tokens, used.completion_tokens)]
                for call in chunk.delta.tool_calls if chunk.delta else ():
                    # With these, its id comes back unchanged. Gemini's signature hangs on that.
                    own = Attachments(self._dialect.service, call={"extra": call.extra or {}})
                    calls.append(ToolCall(call.call_id, call.name, call.arguments or "{}", own))
                if chunk.delta and chunk.delta.content:
                    yield chunk.delta.content
        signatures = getattr(self._model, "_thought_signatures", {})  # Google's keeps them all
        while len(signatures) > _MOST_SIGNATURES:
            del signatures[next(iter(signatures))]
        for item in list[ToolCall | Tokens]([*calls, *tokens]):
            yield item


def _tool(function: dict[str, Any]) -> Any:
    async def unused(raw_arguments: dict[str, object]) -> None:
        raise AssertionError("offhook runs the tools")

    empty = {"parameters": {"type": "object", "properties": {}}}
    return llm.function_tool(unused, raw_schema=empty | function)


def _items(messages: Sequence[Message]) -> list[llm.ChatItem]:
    items, names = list[llm.ChatItem](), dict[str, str]()
    for n, message in enumerate(messages):
        content = message["content"]
        if message["role"] == "tool":
            answers = {"call_id": (id := message["tool_call_id"]), "name": names[id]}
            items.append(llm.FunctionCallOutput(**answers, output=content, is_error=False))
        elif content:
            parts = [content] if isinstance(content, str) else list(map(_part, content))
            items.append(llm.ChatMessage(id=f"m{n}", role=message["role"], content=parts))
        for index, call in enumerate(message.get("tool_calls", ())):
            names[call["id"]] = call["function"]["name"]
            ids = {"id": f"m{n}/{index}", "call_id": call["id"]}  # the prefix groups them
            items.append(llm.FunctionCall(**ids, **call["function"], extra=call.get("extra", {})))
    return items


def _part(part: dict[str, Any]) -> Any:
    if "image_url" in part:
        return llm.ImageContent(image=part["image_url"]["url"])
    return part.get("text", "")
