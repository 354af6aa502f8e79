"""What a call sees of its chat model, and which chat agents a server warms."""

import functools
import types

import pytest

import offhook
from offhook.server.agent_loader import chat_agents
from offhook.testing import Conversation, ScriptedChat, tool_call
from tests.support.standin_chat import DONE, HANG, StandinChat, delta, says


async def relay(call, said):
    async for text in call.chat.stream(call.history):
        yield text


def counts(call):
    return call.usage.prompt_tokens, call.usage.completion_tokens, call.usage.estimated_requests


@pytest.mark.parametrize("agent", [relay, offhook.ChatAgent()])
async def test_reported_usage_is_counted_once_and_never_yielded(agent):
    async with StandinChat(says("Hi", " you.")) as llm, Conversation(agent, llm_url=llm.url) as c:
        assert await c.type("Hello") == "Hi you."
    assert counts(c.call) == (9, 2, 0)


@pytest.mark.parametrize("agent", [relay, offhook.ChatAgent("")])
async def test_unreported_usage_is_estimated_and_marked(agent):
    script = [delta("Twenty bytes of text"), delta(finish="stop"), DONE]
    async with StandinChat(script) as llm, Conversation(agent, llm_url=llm.url) as caller:
        await caller.type("word " * 80)
    prompt, completion, estimated = counts(caller.call)
    assert 100 <= prompt < 120 and (completion, estimated) == (5, 1)


async def test_a_cancelled_request_is_estimated():
    async with StandinChat([HANG]) as llm, Conversation(relay, llm_url=llm.url) as caller:
        await caller.speak("Hello.")
        await caller.wait(2)
        await llm.asked.wait()
    prompt, completion, estimated = counts(caller.call)
    assert prompt > 0 and (completion, estimated) == (0, 1)


async def test_the_calls_chat_yields_no_tool_call_unless_tools_were_offered():
    async with Conversation(relay, chat=ScriptedChat(["Hi.", tool_call("f")])) as caller:
        assert await caller.type("Hello") == "Hi."


async def by_state(call):
    return f"Step {call.state.get('step', 1)}."


@pytest.mark.parametrize("instructions", [by_state, lambda call: by_state(call)])
async def test_instructions_may_be_a_function_of_the_call(instructions):
    def advance(call: offhook.Call):
        call.state["step"] = 2

    chat = ScriptedChat(tool_call("advance"), "Done.")
    async with Conversation(offhook.ChatAgent(instructions, tools=[advance]), chat=chat) as caller:
        await caller.type("Go")
    assert [request[0]["content"] for request in chat.requests] == ["Step 1.", "Step 2."]


async def test_instructions_of_another_type_are_named():
    with pytest.raises(offhook.OffhookError, match=r"instructions must be text.*not list"):
        offhook.ChatAgent(["Be brief."])
    async with Conversation(offhook.ChatAgent(lambda call: None), strict=False) as caller:
        await caller.type("Go")
    [error] = [event for event in caller.events if event["type"] == "error"]
    assert "not NoneType" in error["message"]


BILLING, SPANISH, UNUSED = (offhook.ChatAgent(name) for name in ("billing", "spanish", "unused"))
desks = types.ModuleType("desks")
desks.BY_NAME = {"sales": offhook.ChatAgent("sales")}


def to_billing(call: offhook.Call):
    call.hand_off(BILLING)


def test_agents_are_found_through_tools_hooks_closures_modules_and_objects():
    local = offhook.ChatAgent("local", tools=[to_billing])

    class Router:
        def __init__(self):
            self.spare = offhook.ChatAgent("spare")

        async def __call__(self, call, said):
            call.hand_off(desks.BY_NAME.get(said, local))
            yield ""

    def choose(agent, call):
        call.agent = agent

    app = offhook.App(Router(), on_start=functools.partial(choose, SPANISH))
    found = sorted(agent.instructions for agent in chat_agents(app))
    assert found == ["billing", "local", "sales", "spanish", "spare"]
