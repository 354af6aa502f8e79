"""An agent that is a chat model with instructions and tools."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import Any

from offhook.agents.tools import Tools, ToolSource
from offhook.agents.witnessed import witnessed
from offhook.core.call import Call, ToolRound
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.errors import BackendError

INSTRUCTIONS = (
    "You are a friendly assistant on a phone call. "
    "Answer in one or two short spoken sentences, with no lists or markup."
)
MAX_ROUNDS = 8


class ChatAgent:
    """Sends its instructions and the call's history to a chat model, and speaks the answer.

    `tools` are typed functions or MCP servers. One that is slow is covered by `filler` (None: the
    language's own, "": nothing), and gives an error result after `tool_timeout` seconds. The
    model is the server's unless `model` is given, and sees at most `max_messages` of the history.
    """

    speculative = True  # its tools wait for the end of the turn

    def __init__(
        self,
        instructions: str = INSTRUCTIONS,
        *,
        tools: Sequence[Callable[..., Any] | ToolSource] = (),
        model: ChatModel | None = None,
        filler: str | None = None,
        tool_timeout: float = 30.0,
        max_messages: int = 100,
    ) -> None:
        self.instructions = instructions
        self.model = model
        self.tools = Tools(tools)
        self._filler = filler
        self._tool_timeout = tool_timeout
        self._max_messages = max_messages

    async def __call__(self, call: Call, said: str) -> AsyncIterator[str | ToolRound]:
        tools = await self.tools.list()
        schemas = [tool.schema for tool in tools.values()]
        messages = [self.system, *_merged(_recent(call.history, self._max_messages))]
        if said and messages[-1]["role"] == "assistant":  # a filler, said since the question
            messages.pop()
        model = witnessed(self.model or call.chat)
        for round in range(MAX_ROUNDS):
            text, calls = "", []
            async with aclosing(model.stream(messages, schemas)) as stream:
                async for item in stream:
                    if isinstance(item, ToolCall):
                        calls.append(item)
                    elif isinstance(item, Tokens):
                        call.usage.prompt_tokens += item.prompt
                        call.usage.completion_tokens += item.completion
                    else:
                        text += item
                        yield item
            if not (calls or text.strip() or round):
                raise BackendError("the chat model answered with nothing")
            if not calls:
                return
            run = self.tools.runner(tools, call)
            yield (done := ToolRound(calls, run, self._filler, self._tool_timeout))
            asked = [each.as_json() for each in calls]
            turn = {"role": "assistant", "content": text or None, "tool_calls": asked}
            messages = [*messages, turn, *done.results]
        raise BackendError(f"the chat model asked for tools {MAX_ROUNDS} times without answering")

    @property
    def system(self) -> Message:
        return {"role": "system", "content": self.instructions}


def _recent(history: list[Message], limit: int) -> list[Message]:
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
        if last.get("role") == message["role"] != "tool" and "tool_calls" not in last:
            both = " ".join(filter(None, (last["content"], message["content"])))
            merged[-1] = {**message, "content": both}
        else:
            merged.append(dict(message))
    return merged
