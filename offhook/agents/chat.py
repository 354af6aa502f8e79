"""An agent that is a chat model with instructions and tools."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from offhook.agents.call_chat import CallChat
from offhook.agents.tools import Tools, ToolSource, run_tool
from offhook.core.call import Call, ToolRound
from offhook.core.chat import (
    AttachedDict,
    ChatModel,
    Message,
    Text,
    ToolCall,
    attach,
    attachments_of,
)
from offhook.core.errors import BackendError, Failure
from offhook.core.functions import invoke
from offhook.core.speech_model import Voiced
from offhook.llm.markup import MarkupFilter

INSTRUCTIONS = (
    "You are a friendly assistant on a phone call. "
    "Answer in one or two short spoken sentences, with no lists or markup."
)
MAX_ROUNDS = 8

Instructions = str | Callable[[Call], str | Awaitable[str]]


class ChatAgent:
    """Sends its instructions and the call's history to a chat model, and speaks the answer.

    `instructions` are text, or a function of the call that returns it for each request.
    `tools` are typed functions or MCP servers. One that is slow is covered by `filler` (None: the
    language's own, "": nothing), and gives an error result after `tool_timeout` seconds. The
    model is the call's unless `model` is given, as `PROVIDER:MODEL` or an object. It sees at most
    `max_messages` of the history.
    """

    speculative = True  # its tools wait for the end of the turn

    def __init__(
        self,
        instructions: Instructions = INSTRUCTIONS,
        *,
        tools: Sequence[Callable[..., Any] | ToolSource] = (),
        model: ChatModel | str | None = None,
        filler: str | None = None,
        tool_timeout: float = 30.0,
        max_messages: int = 100,
    ) -> None:
        if not (isinstance(instructions, str) or callable(instructions)):
            raise _bad_instructions(instructions)
        self.instructions = instructions
        self.model = model
        self.tools = Tools(tools)
        self._filler = filler
        self._tool_timeout = tool_timeout
        self._max_messages = max_messages

    async def __call__(self, call: Call, said: str) -> AsyncIterator[str | ToolRound | Voiced]:
        tools = await self.tools.list()
        schemas = [tool.schema for tool in tools.values()]
        messages = _merged(recent(call.history, self._max_messages))
        if said and messages and messages[-1]["role"] == "assistant":
            messages.pop()  # a filler, said since the question
        model = CallChat(self._model_for(call), call.usage)
        for round in range(MAX_ROUNDS):
            system = {"role": "system", "content": await self._instructions_for(call)}
            markup = MarkupFilter(schemas)  # for a model of the user's own, which may not filter
            text, calls = "", []
            async with aclosing(model.reply([system, *messages], schemas)) as stream:
                async for item in stream:
                    if isinstance(item, ToolCall):
                        calls.append(item)
                    elif piece := markup.feed(item):
                        text += piece
                        yield item if piece == item else attach(Text(piece), attachments_of(item))
            if piece := markup.finish():
                text += piece
                yield piece
            calls = calls or markup.calls
            if not (calls or text.strip() or round):
                raise BackendError("the chat model answered with nothing")
            if not calls:
                return
            run = partial(run_tool, tools, call)
            yield (done := ToolRound(calls, run, self._filler, self._tool_timeout))
            asked = [each.as_json() for each in calls]
            turn = {"role": "assistant", "content": text or None, "tool_calls": asked}
            messages = [*messages, turn, *done.results]
        raise BackendError(f"the chat model asked for tools {MAX_ROUNDS} times without answering")

    async def read_ahead(self, call: Call, words: str) -> None:
        """The caller has said `words` so far. A model that has a cache can begin to read them."""
        read = getattr(self._model_for(call), "read_ahead", None)
        if read and isinstance(self.instructions, str):  # a function is called for requests alone
            history = [*call.history, {"role": "user", "content": words}]
            system = {"role": "system", "content": self.instructions}
            messages = _merged(recent(history, self._max_messages))
            await read([system, *messages], self.tools.known)

    def _model_for(self, call: Any) -> Any:
        if self.model is None and isinstance(call.chat, CallChat):
            return call.chat
        return call.engines.chat(self.model or call.chat)

    async def _instructions_for(self, call: Call) -> str:
        given = self.instructions
        text = await invoke(given, call) if callable(given) else given
        if not isinstance(text, str):
            raise _bad_instructions(text)
        return text


def _bad_instructions(given: object) -> Failure:
    wanted = "text, or a function of the call that returns text"
    return Failure(f"instructions must be {wanted}, not {type(given).__name__}")


def recent(history: list[Message], limit: int) -> list[Message]:
    """Old messages go in large steps, since each step costs a model its cached prefix."""
    if len(history) <= limit:
        return history
    step = max(1, limit // 2)
    start = -((limit - len(history)) // step) * step
    turns = [n for n, message in enumerate(history) if message["role"] == "user"]
    return history[next((n for n in turns if n >= start), turns[-1] if turns else start) :]


def _merged(history: list[Message]) -> list[Message]:
    """Join neighbours from the same side, which many chat templates refuse."""
    merged: list[Message] = []
    for message in history:
        last = merged[-1] if merged else {}
        plain = not any(isinstance(each.get("content"), list) for each in (last, message))
        copy = attach(AttachedDict(message), attachments_of(message))
        if last.get("role") == message["role"] != "tool" and "tool_calls" not in last and plain:
            copy["content"] = " ".join(filter(None, (last.get("content"), message.get("content"))))
            merged[-1] = attach(copy, copy.attachments or attachments_of(last))
        else:
            merged.append(copy)
    return merged
