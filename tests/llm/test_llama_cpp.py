"""Calls through a real llama.cpp server, under the real chat templates of several models.

The model is tiny and was trained for none of them, so its words mean nothing here. What counts is
that each turn is answered: a `Conversation` fails on any error.
"""

import json
from contextlib import aclosing, asynccontextmanager

import pytest

import offhook
from offhook.agents.tools import from_function
from offhook.core.errors import BackendError
from offhook.engines.service import Service
from offhook.llm.endpoint import ChatEndpoint
from offhook.testing import Conversation
from tests.support import llama_cpp
from tests.support.chat_tools import order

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


def short(service):
    """Left to itself under another model's template, the model often writes only markup."""
    return ChatEndpoint(service, {"max_tokens": 2, "logit_bias": [[" tea", 100]]})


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
    # These templates' parsers would take all of this model's words for reasoning.
    unparsed = ["--skip-chat-parsing"] if template in ("gptoss", "deepseekv3") else []
    async with (
        llama(template, "--ctx-size", "2048", *unparsed) as service,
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
    """Grammars make the model write the call as text, and then the answer."""

    class Scripted:
        async def stream(self, messages, tools):
            chat = answering if messages[-1]["role"] == "tool" else calling
            async for item in chat.stream(messages, tools):
                yield item

    async with llama(template, "--ctx-size", "1024") as service:
        grammar = f"root ::= {json.dumps(CALL)}"
        answering = ChatEndpoint(service, {"grammar": 'root ::= "Three."', "tools": None})
        calling = ChatEndpoint(service, {"grammar": grammar, "tools": None})
        agent = offhook.ChatAgent("Sell.", tools=[price], filler="")
        async with Conversation(agent, chat=Scripted(), greeting=GREETING) as caller:
            await caller.listen()
            assert await caller.type("How much is tea?") == "Three."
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


@pytest.mark.parametrize("template", ["gemma3", "qwen2_5"])
async def test_the_model_is_shown_the_tools_even_if_its_template_has_no_place_for_them(
    llama, template
):
    async with llama(template, "--ctx-size", "512") as service:
        await (chat := short(service)).check()
        hello = [{"role": "user", "content": "Hi."}]
        *_, without = [item async for item in chat.stream(hello)]
        *_, with_tools = [item async for item in chat.stream(hello, [from_function(price).schema])]
    assert with_tools.prompt > without.prompt + 50


async def test_a_wrong_key_is_found_at_the_start(llama):
    async with llama("gemma3", "--ctx-size", "256", "--api-key", "right", key="wrong") as service:
        with pytest.raises(BackendError, match="answered 401: Invalid API Key"):
            await short(service).check()
