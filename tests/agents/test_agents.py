"""Tools, hooks and the rest of what an agent can do to a call."""

import asyncio
import threading
from typing import Annotated, Literal

import pydantic
import pytest

import offhook
from offhook.agents.tools import from_function
from offhook.core.chat import ToolCall
from offhook.testing import Conversation, ScriptedChat, tool_call
from tests.support.calls import STORY, contents, of
from tests.support.light import parrot
from tests.support.standin_chat import StandinChat, calls, says


def price(drink: Literal["latte", "tea"], count: int = 1) -> dict:
    """What drinks cost."""
    assert threading.current_thread() is not threading.main_thread()
    return {"euros": 3 * count}


def goodbye(call: offhook.Call) -> None:
    call.hang_up()


def chatting(tools, *answers, **options):
    return Conversation(offhook.ChatAgent(tools=tools, **options), chat=ScriptedChat(*answers))


def test_a_schema_comes_from_the_signature():
    def save(call: offhook.Call, json: Annotated[int, pydantic.Field(description="A")], _n=2):
        """Saves."""

    schema = from_function(save).schema["function"]
    assert schema["description"] == "Saves."
    assert list(schema["parameters"]["properties"]) == ["json", "_n"]
    assert schema["parameters"]["properties"]["json"]["description"] == "A"
    assert schema["parameters"]["required"] == ["json"]
    with pytest.raises(offhook.OffhookError, match="two tools"):
        offhook.ChatAgent(tools=[save, save])


async def test_a_tool_runs_and_the_model_sees_its_result():
    script = ["Let me see.", tool_call("price", drink="latte", count="2")], "Six euros."
    async with chatting([price], *script) as caller:
        assert await caller.say("Two lattes?") == "Let me see. Six euros."
    assert caller.assert_called("price", drink="latte").result == '{"euros":6}'
    assert contents(caller) == ["Two lattes?", "Let me see.", '{"euros":6}', "Six euros."]
    assert caller.call.chat.requests[1][1:] == caller.call.history[:3]
    with pytest.raises(AssertionError, match="latte"):
        caller.assert_called("price", drink="tea")
    with pytest.raises(AssertionError):
        caller.assert_not_called("price")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (tool_call("dance"), "no tool named 'dance'"),
        (tool_call("price", drink="soup"), "drink"),
        (tool_call("price", drink="tea", size=1), "size"),
        (ToolCall("", "price", '{"drink":'), "not valid JSON"),
        (tool_call("broken"), "KeyError"),
    ],
)
async def test_a_bad_call_gets_an_error_result_and_the_turn_goes_on(asked, cause):
    def broken():
        raise KeyError("beans")

    async with chatting([price, broken], asked, "I cannot.") as caller:
        assert await caller.say("Do it.") == "I cannot."
    assert cause in caller.tool_calls[0].result


async def test_a_tool_waits_for_the_end_of_the_turn():
    asked = tool_call("price", drink="tea")
    async with chatting([price], asked, "Nothing then.") as caller:
        caller.call.turns = offhook.TurnOptions()
        await caller.speak("A tea.")
        await caller.wait(0.3)
        assert len(caller.call.chat.requests) == 1
        assert await caller.say("No, forget it.") == "Nothing then."
    caller.assert_not_called("price")


class Slow:
    def __init__(self):
        self.release = asyncio.Event()

    async def order(self) -> str:
        await self.release.wait()
        return "placed"


async def test_a_slow_tool_gets_a_filler_and_finishes_through_a_barge_in():
    slow = Slow()
    async with chatting([slow.order], tool_call("order"), "Not yet.", "It is placed.") as caller:
        await caller.speak("Order it.")
        await caller.wait(3)
        assert of(caller, "word")[0]["text"] == "One"
        await caller.speak("Is it done?")
        await caller.wait(3)
        slow.release.set()
        await caller.wait(0.1)
        assert await caller.listen() == "Not yet. It is placed."
    assert caller.tool_calls == [("order", {}, "placed")]
    sent = [message["content"] for message in caller.call.chat.requests[2]]
    assert sent[-5:-1] == ["placed", "One moment.", "Is it done?", "Not yet."]


async def test_a_tool_finishes_after_a_hang_up_and_the_end_hook_sees_it():
    slow, seen = Slow(), []
    app = offhook.App(
        offhook.ChatAgent(tools=[slow.order], filler=""),
        on_end=lambda call: seen.append((call.end_reason, call.history[-1], call.usage.turns)),
    )
    async with Conversation(app, chat=ScriptedChat(tool_call("order"))) as caller:
        await caller.speak("Order it.")
        await caller.wait(3)
        caller.session.end("dropped")
        await caller.wait(1)
        assert not seen
        slow.release.set()
    assert [(why, last["content"], turns) for why, last, turns in seen] == [
        ("dropped", "placed", 1)
    ]


async def test_a_tool_has_a_deadline():
    async with chatting([Slow().order], tool_call("order"), "Sorry.", tool_timeout=5) as caller:
        await caller.speak("Order it.")
        await caller.wait(8)
    assert "within 5 s" in caller.tool_calls[0].result and contents(caller)[-1].endswith("Sorry.")


async def test_hang_up_waits_for_the_goodbye():
    async with chatting([goodbye], tool_call("goodbye"), STORY) as caller:
        assert await caller.say("Bye.") == STORY
        assert caller.call.end_reason == "agent"
    assert caller.events[-1] == {"type": "hangup", "reason": "agent"}


async def test_cutting_in_on_the_goodbye_keeps_the_call():
    async with chatting([goodbye], tool_call("goodbye"), STORY, "Yes?") as caller:
        await caller.speak("Bye.")
        await caller.listen(words=2)
        assert await caller.say("Wait.") == "Yes?"
        assert caller.call.end_reason is None


async def test_a_tool_of_an_interrupted_reply_never_runs():
    class Stalling(ScriptedChat):
        async def stream(self, messages, tools=()):
            async for item in super().stream(messages, tools):
                if isinstance(item, ToolCall):
                    await release.wait()
                yield item

    release = asyncio.Event()
    chat = Stalling([STORY, tool_call("goodbye")], "Yes?")
    async with Conversation(offhook.ChatAgent(tools=[goodbye]), chat=chat) as caller:
        await caller.speak("Bye.")
        await caller.listen(words=2)
        await caller.noise(0.1)
        release.set()
        assert await caller.say("Wait.") == "Yes?"
        assert caller.call.end_reason is None
    caller.assert_not_called("goodbye")


async def test_a_hand_off_changes_agent_voice_and_language_within_the_reply():
    async def spanish(call, said):
        yield "Son $5."

    def transfer(call: offhook.Call):
        call.voice, call.language = "other", "es"
        call.hand_off(spanish)

    async with chatting([transfer], ["Hold on.", tool_call("transfer")]) as caller:
        assert await caller.say("Spanish?") == "Hold on. Son $5."
        assert await caller.say("Otra vez.") == "Son $5."
        assert caller.recogniser.options.language == "es"
        spoken = [(text, options.voice) for text, options in caller.synthesizer.clauses]
    assert spoken[:2] == [("Hold on.", None), ("Son cinco dólares.", "other")]


async def test_the_start_hook_picks_or_rejects():
    def on_start(call):
        if "name" not in call.metadata:
            raise offhook.Rejected("who are you?")
        call.greeting = f"Hello {call.metadata['name']}."
        call.agent = parrot

    app = offhook.App(offhook.ChatAgent(), on_start=on_start)
    async with Conversation(app, metadata={"name": "Ada"}) as caller:
        assert await caller.listen() == "Hello Ada."
        assert await caller.say("Hi.") == "You said Hi."
    with pytest.raises(offhook.Rejected):
        await Conversation(app).__aenter__()


async def test_say_app_events_and_state():
    def on_app(call, data):
        call.state["clicked"] = data["item"]
        call.send({"ok": True})
        call.say(f"You picked {data['item']}.")

    async def agent(call, said):
        call.say("Looking.")
        yield f"It was {call.state['clicked']}."

    async with Conversation(offhook.App(agent, on_app=on_app)) as caller:
        assert await caller.send({"item": "tea"}) == "You picked tea."
        assert await caller.say("Which?") == "Looking. It was tea."
    assert of(caller, "app") == [{"type": "app", "data": {"ok": True}}]


async def test_expectations_last_one_turn():
    async def agent(call, said):
        if said == "Menu.":
            call.expect(hints=["espresso"], max_digits=1)
        yield said

    async with Conversation(agent) as caller:
        await caller.say("Menu.")
        assert caller.recogniser.options.hints == ["espresso"]
        assert await caller.press("1") == "1"
        assert await caller.press("23") == "23"
        assert caller.recogniser.options.hints == []


async def test_a_conversation_can_use_a_real_endpoint():
    scripts = calls("price", '{"drink": "tea"}'), says("Three", " euros.", first=0.05)
    async with (
        StandinChat(*scripts) as service,
        Conversation(offhook.ChatAgent(tools=[price]), llm_url=service.url) as caller,
    ):
        assert (await caller.say("A tea?")).endswith("Three euros.")
    assert service.requests[0].body["tools"][0]["function"]["name"] == "price"
    assert caller.call.usage.completion_tokens > 2 and caller.call.usage.estimated_requests == 1


async def test_a_hang_up_from_outside_a_reply_is_final():
    async with Conversation(offhook.speculative(lambda call, said: parrot(call, said))) as caller:
        await caller.speak("A latte.")
        await caller.wait(0.3)
        caller.call.say("Time is up.")
        caller.call.hang_up()
        await caller.speak("And then a great many more words than that.")
        assert caller.call.end_reason == "agent"
    assert contents(caller) == ["Time is up."]


async def test_an_uninterruptible_goodbye_ends_the_call():
    async def agent(call, said):
        call.uninterruptible()
        call.hang_up()
        yield STORY

    async with Conversation(agent) as caller:
        await caller.speak("Bye.")
        await caller.listen(words=2)
        await caller.say("Wait.")
        assert caller.call.end_reason == "agent" and contents(caller) == ["Bye.", STORY]


async def test_an_agent_handed_to_during_a_held_reply_still_waits_for_the_turn():
    slow, asked = Slow(), []

    async def pay(call, said):
        asked.append(said)
        yield "Fine."

    async def verify(call: offhook.Call):
        await slow.order()
        call.hand_off(pay)

    async with chatting([verify], tool_call("verify"), filler="") as caller:
        await caller.speak("Check me.")
        await caller.wait(2)
        caller.call.turns = offhook.TurnOptions()
        await caller.speak("Pay it.")
        await caller.wait(0.2)
        slow.release.set()
        await caller.wait(0.1)
        assert await caller.say("No, do not.") == "Fine."
    assert asked == ["Pay it. No, do not."]


async def test_a_tool_may_outlast_the_deadline_of_an_agent():
    slow = Slow()
    async with chatting([slow.order], tool_call("order"), "Done.", tool_timeout=120) as caller:
        await caller.speak("Order it.")
        await caller.wait(70)
        slow.release.set()
        assert await caller.listen() == "One moment. Done."


async def test_what_an_early_reply_expects_is_for_the_next_turn():
    @offhook.speculative
    async def agent(call, said):
        call.expect(hints=[said])
        yield "Which?"

    async with Conversation(agent) as caller:
        await caller.speak("One.")
        await caller.wait(0.3)
        await caller.speak("Two.")
        assert caller.recogniser.options.hints == []
        await caller.listen()
        assert caller.recogniser.options.hints == ["One. Two."]


async def test_a_setting_of_the_wrong_type_ends_the_call_with_its_cause():
    async def agent(call, said):
        call.turns = {"wait_complete": 1}
        yield "Fine."

    async with Conversation(agent, strict=False) as caller:
        await caller.say("Hello.")
        assert caller.call.end_reason == "error" and "dict" in of(caller, "error")[0]["message"]


async def test_a_call_over_webrtc_cannot_be_transferred():
    async def transfer(call: offhook.Call):
        return await call.transfer("+15550100")

    async with chatting([transfer], ["Hold on.", tool_call("transfer")], "No luck.") as caller:
        assert await caller.say("A person.") == "Hold on. No luck."
    assert "cannot be transferred" in caller.tool_calls[0].result
    with pytest.raises(AssertionError, match="no successful call"):
        caller.assert_called("transfer")
