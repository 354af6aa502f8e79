"""Agents that yield all their text so far, instead of what is new."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from offhook.core.call import Agent, Call, ToolRound
from offhook.core.errors import Failure
from offhook.core.outputs import attribute, completion, payload


def cumulative(agent: Callable[[Call, str], Any]) -> Agent:
    """Adapt an agent that yields ever longer text, bare or in vLLM's outputs.

    Text that does not extend the last is a restart, and is said whole.
    """

    @functools.wraps(agent)
    async def deltas(call: Call, said: str) -> AsyncIterator[str | ToolRound]:
        previous = ""
        async with aclosing(agent(call, said)) as outputs:
            async for output in outputs:
                if isinstance(output, ToolRound):
                    previous = ""
                    yield output
                elif (text := _text(output)) and text != previous:
                    yield text.removeprefix(previous)
                    previous = text

    return deltas


def _text(output: Any) -> str:
    if isinstance(output, str):
        return output
    found = payload(output)
    if not (found or output is None or isinstance(output, dict) or hasattr(output, "outputs")):
        raise Failure(f"a cumulative agent must yield text, not {type(output).__name__}")
    texts = found.get("text"), found.get("llm_output_text"), attribute(completion(output), "text")
    return next((text for text in texts if isinstance(text, str) and text), "")
