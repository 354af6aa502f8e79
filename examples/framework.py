"""An agent from another framework, here Pydantic AI, plugged in through a generator.

Install `pydantic-ai`, set MODEL to one of its model names, and run
`offhook serve examples/framework.py:assistant`.
"""

import os
from collections.abc import AsyncIterator

from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

import offhook

brain = Agent(os.environ.get("MODEL"), instructions="Answer in one or two spoken sentences.")


async def assistant(call: offhook.Call, said: str) -> AsyncIterator[str]:
    # Use the call's history, not the framework's: it holds only what the caller heard.
    earlier = [
        ModelRequest([UserPromptPart(message["content"])])
        if message["role"] == "user"
        else ModelResponse([TextPart(message["content"])])
        for message in call.history[:-1]
    ]
    async with brain.run_stream(said, message_history=earlier) as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            yield text
