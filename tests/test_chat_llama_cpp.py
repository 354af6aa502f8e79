"""Calls through a real llama.cpp server, under the real chat templates of several models.

The model is tiny and was trained for none of them, so its words mean nothing here. What counts is
that each turn is answered: a `Conversation` fails on any error.
"""

import json
from contextlib import aclosing, asynccontextmanager

import pytest

import offhook
from offhook.agents.endpoint import ChatEndpoint
from offhook.core.errors import BackendError
from offhook.core.service import Service
from offhook.testing import Conversation
from tests import llama_cpp
from tests.test_chat_request import order

pytestmark = pytest.mark.skipif(
    not llama_cpp.available(), reason="needs llama-server, gguf and trl"
)

GREETING = "Welcome to Luigi's."
TEMPLATES = ["gemma", "gemma3", "mistral", "mistral_medium_3_5", "llama3_1", "qwen3", "gptoss"]
TEMPLATES += ["deepseekv3"]
CALL = '<tool_call>{"name": "price", "arguments": {"drink": "tea"}}</tool_call>'


def price(drink: str) -> str:
    """The price of a drink."""
    return "three euros"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    llama_cpp.convert(path := tmp_path_factory.mktemp("llama") / "model.gguf")
    return path


@pytest.fixture
def llama(model, tmp_path):
    @asynccontextmanager
    async def start(template, *flags, key=None):
        async with (
            llama_cpp.llama_server(model, template, tmp_path / "log", *flags) as url,
            aclosing(Service("llama.cpp", url, key, first_byte=300, stall=300)) as service,
        ):
            yield service

    return start


def short(service, **options):
    """The end-of-text token is barred, or the model would often say nothing."""
    return ChatEndpoint(service, {"max_tokens": 4, "logit_bias": [[2, False]]} | options)


def used_tools():
    function = {"name": "price", "arguments": '{"drink": "tea"}'}
    broken = {"name": "price", "arguments": '{"drink":'}
    calls = [{"id": f"call_{n}", "function": each} for n, each in enumerate([function, broken])]
    return [
        {"role": "user", "content": "How much is tea?"},
        {"role": "assistant", "content": "Let me see.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call_0", "content": "three euros"},
        {"role": "tool", "tool_call_id": "call_1", "content": "Error: bad arguments"},
    ]


@pytest.mark.parametrize("template", TEMPLATES)
async def test_a_greeting_tools_cut_in_on_and_a_hand_off(llama, template):
    agent = offhook.ChatAgent("Sell.", tools=[price])
    async with (
        llama(template, "--ctx-size", "2048") as service,
        Conversation(agent, chat=short(service), greeting=GREETING) as caller,
    ):
        assert await caller.listen() == GREETING
        assert await caller.type("Hello.")
        caller.call.history += used_tools()
        assert await caller.type("Wait, what?")
        caller.call.agent = offhook.ChatAgent("Say goodbye.")
        assert await caller.type("Thanks.")
    assert caller.call.usage.prompt_tokens and not caller.call.usage.estimated_requests


async def test_the_template_really_refuses_a_plain_history(llama):
    messages = [{"role": "assistant", "content": GREETING}, {"role": "user", "content": "Hi."}]
    async with llama("gemma3", "--ctx-size", "256") as service:
        with pytest.raises(BackendError, match=r"answered [45]00"):
            await service.post("chat/completions", json={"messages": messages}).__aenter__()


@pytest.mark.parametrize("template", ["qwen2_5", "gemma3"])
async def test_a_tool_call_goes_all_the_way_round(llama, template):
    """A grammar makes the model write the call, and the second request is left free."""

    class Scripted:
        async def stream(self, messages, tools):
            chat = free if messages[-1]["role"] == "tool" else forced
            async for item in chat.stream(messages, tools):
                yield item

    async with llama(template, "--ctx-size", "1024") as service:
        grammar = f"root ::= {json.dumps(CALL)}"
        free, forced = short(service), ChatEndpoint(service, {"grammar": grammar, "tools": None})
        agent = offhook.ChatAgent("Sell.", tools=[price], filler="")
        async with Conversation(agent, chat=Scripted(), greeting=GREETING) as caller:
            await caller.listen()
            assert "tool_call" not in await caller.type("How much is tea?")
    assert caller.tool_calls == [("price", {"drink": "tea"}, "three euros")]


async def test_a_simplified_schema_becomes_a_grammar(llama):
    agent = offhook.ChatAgent("Sell.", tools=[order])
    async with (
        llama("qwen2_5", "--ctx-size", "1024") as service,
        Conversation(agent, chat=short(service)) as caller,
    ):
        assert await caller.type("Hello.")


async def test_a_call_outgrows_a_small_context(llama):
    async with (
        llama("gemma3", "--ctx-size", "256") as service,
        Conversation(offhook.ChatAgent("Sell."), chat=short(service), greeting=GREETING) as caller,
    ):
        await caller.listen()
        for n in range(8):
            assert await caller.type(f"This is turn {n}. " + "I like green tea. " * 5)
        assert await caller.type("Tea, please. " * 200)
        assert await caller.type("Thanks.")


async def test_a_wrong_key_is_found_at_the_first_turn_and_not_retried(llama):
    async with llama("gemma3", "--ctx-size", "256", "--api-key", "right", key="wrong") as service:
        with pytest.raises(BackendError, match="answered 401: Invalid API Key"):
            await anext(short(service).stream([]))
