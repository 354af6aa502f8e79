"""`call.ask` in whole calls."""

import asyncio
import datetime
from typing import Annotated, Literal

import pydantic
import pytest

import offhook
from offhook.core.observer import CallObserver
from offhook.testing import Conversation, ScriptedChat, tool_call

PIN = offhook.Digits(4)


def asking(type, question="What is it?", before="", **options):
    async def agent(call, said):
        if "value" in call.state:
            yield f"Again {said}"
            return
        yield before
        try:
            call.state["value"] = await call.ask(question, type, **options)
        except offhook.NoAnswer as error:
            call.state["value"] = error
        yield "Thanks."

    return Conversation(agent)


async def test_a_value_is_read_back_corrected_and_returned_and_the_agent_goes_on():
    async with asking(offhook.PhoneNumber, "Your number?", "Sure.") as caller:
        assert await caller.say("Call me back.") == "Sure. Your number?"
        assert await caller.say("415 555 0199.") == "I have 4 1 5, 5 5 5, 0 1 9 9. Is that right?"
        assert "5 5 5, 1 2 3 4." in await caller.say("No, the last four are 1234.")
        assert await caller.say("Mm-hmm.") == "Thanks."
        assert await caller.say("Bye.") == "Again Bye."
    assert caller.call.state["value"] == "4155551234"
    assert [message["role"] for message in caller.call.history] == ["user", "assistant"] * 5


async def test_it_waits_through_the_pauses_of_dictation_and_no_longer():
    async with asking(offhook.Digits(7), confirm=False) as caller:
        await caller.say("Hello.")
        for group in ("12", "34", "56"):
            await caller.speak(group)
            await caller.wait(2)
        assert await caller.say("7") == "Thanks."
        assert caller.recogniser.options.expects == "digits"
    assert [e for e in caller.events if e["type"] == "latency"][-1]["total_ms"] < 600


@pytest.mark.parametrize("keys", ["1234", "1234#"])
async def test_keys_need_no_read_back(keys):
    async with asking(PIN) as caller:
        await caller.say("Hello.")
        assert await caller.press(keys) == "Thanks."
    assert caller.call.state["value"] == "1234"


async def test_a_bad_answer_is_asked_again_with_help_until_the_attempts_run_out():
    async with asking(PIN, attempts=2) as caller:
        await caller.say("Hello.")
        assert await caller.say("Pardon?") == "What is it?"
        assert await caller.say("Hang on, I can't find it.") == "Take your time. What is it?"
        assert "I need 4 digits" in await caller.say("123.")
        assert await caller.say("Banana.") == "Thanks."
    assert "2 attempts" in str(caller.call.state["value"])


async def test_a_caller_can_give_up():
    async with asking(int) as caller:
        await caller.say("Hello.")
        await caller.say("I don't have one.")
    assert caller.call.state["value"].said == "I don't have one."


async def test_no_is_a_value():
    async with asking(bool, "Shall I?") as caller:
        await caller.say("Hello.")
        assert await caller.say("Uh-uh.") == "Thanks."
    assert caller.call.state["value"] is False


async def test_a_yes_to_something_else_is_not_taken():
    preamble = "There are a few things that I must tell you before we can go any further."
    async with asking(bool, "Shall I charge your card?", preamble) as caller:
        await caller.speak("Hello.")
        await caller.listen(words=2)
        assert await caller.say("Yes please.") == "Shall I charge your card?"
        await caller.wait(31)
        assert await caller.listen() == "Are you still there?"
        assert await caller.say("Yes.") == "Shall I charge your card?"
        assert await caller.say("Yes.") == "Thanks."


class Booking(pydantic.BaseModel):
    name: offhook.Spelling = pydantic.Field(description="Please spell your name.")
    size: Annotated[int, pydantic.Field(le=8)]
    area: Literal["inside", "outside"]
    code: Annotated[str, PIN] | None = None
    at: datetime.time = pydantic.Field(description="What time?")


async def test_a_model_is_filled_in_field_by_field():
    async with asking(Booking, "Let's book.") as caller:
        assert await caller.say("Hello.") == "Let's book. Please spell your name."
        read_back = await caller.say("B as in boy, E, double L.")
        assert caller.recogniser.options.expects == "letters"
        assert read_back == "I have Bell, spelt B, E, L, L. Is that right?"
        assert await caller.say("OK.") == "What is the size?"
        assert "less than or equal to 8" in await caller.say("Twelve.")
        await caller.say("Four.")
        assert "outside" in caller.recogniser.options.hints
        await caller.say("Outside, please.")
        await caller.say("I don't have one.")
        assert await caller.say("Seven thirty.") == "I have 7:30 AM. Is that right?"
        await caller.say("No, in the evening.")
        assert await caller.press("1") == "Thanks."
    assert caller.call.state["value"] == Booking(
        name="Bell", size=4, area="outside", at=datetime.time(19, 30)
    )


async def verify(call: offhook.Call) -> str:
    """Check the caller's PIN."""
    return "right" if await call.ask("Your PIN?", PIN, secret=True) == "4711" else "wrong"


async def test_a_tool_can_ask_for_a_secret_that_the_model_never_sees():
    chat = ScriptedChat(tool_call("verify"), "You are verified.", "Bye.")
    agent = offhook.ChatAgent(tools=[verify], tool_timeout=3)
    async with Conversation(agent, chat=chat) as caller:
        assert await caller.say("Log me in.") == "Your PIN?"
        await caller.wait(10)  # which is not the tool's time
        assert not caller.call.recording
        assert "4 7 1 1" in await caller.say("Four seven one one.")
        assert await caller.say("Yes.") == "You are verified."
        assert await caller.say("Thanks.") == "Bye."
        assert caller.call.recording
    assert caller.tool_calls[0].result == "right"
    assert not {"4", "Four"} & set(repr([chat.requests, caller.call.history]).split())


async def test_a_task_of_the_start_hook_can_ask_and_the_hook_itself_cannot():
    async def agent(call, said):
        yield f"Hello {call.state['name']}"

    async def ask(call):
        call.state["name"] = await call.ask("Who is it?")
        call.say("Welcome.")

    async def on_start(call):
        with pytest.raises(offhook.OffhookError, match="start a task"):
            await ask(call)
        call.state["task"] = asyncio.create_task(ask(call))

    async with Conversation(offhook.App(agent, on_start=on_start), greeting="Hi.") as caller:
        assert await caller.listen() == "Hi. Who is it?"
        assert await caller.say("Ann") == "Welcome."
        assert await caller.say("Well then.") == "Hello Ann"


async def test_a_hang_up_ends_the_wait_of_an_agent_and_of_a_tool():
    async with asking(PIN) as caller:
        await caller.say("Hello.")
    chat = ScriptedChat(tool_call("verify"))
    async with Conversation(offhook.ChatAgent(tools=[verify]), chat=chat) as caller:
        await caller.say("Log me in.")
    assert caller.tool_calls[0].result == "Error: the call has ended"
    assert len(asyncio.all_tasks()) == 1


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [([], "abandoned"), (["Never mind."], "abandoned"), (["Blue."] * 3, "error")],
)
async def test_a_caller_who_leaves_a_question_is_no_failure_of_the_tool(answers, outcome, caplog):
    noted = []

    class Notes(CallObserver):
        note = noted.append

    chat = ScriptedChat(tool_call("verify"), "Very well.")
    agent = offhook.ChatAgent(tools=[verify])
    async with Conversation(agent, chat=chat, observers=lambda *_: [Notes()]) as caller:
        for said in ["Log me in.", *answers]:
            await caller.say(said)
    (result,) = (event for event in noted if event["type"] == "tool_result")
    assert (result["outcome"], result["crashed"]) == (outcome, False)
    assert ("failed" in caplog.text) == (outcome == "error")


async def test_an_agent_that_stops_waiting_goes_on_speaking():
    async def agent(call, said):
        call.state["wait"] = wait = asyncio.create_task(call.ask("Your PIN?", PIN))
        await asyncio.wait([wait])
        yield "Never mind."

    async with Conversation(agent) as caller:
        assert await caller.say("Hello.") == "Your PIN?"
        caller.call.state["wait"].cancel()
        await caller.wait(0.1)
        assert await caller.listen() == "Never mind."


async def test_an_early_reply_asks_only_once_the_turn_is_over():
    @offhook.speculative
    async def agent(call, said):
        yield f"{said} {await call.ask('Sure?', bool)}"

    async with Conversation(agent) as caller:
        await caller.speak("Book it.")
        await caller.wait(0.3)
        assert await caller.say("For two.") == "Sure?"
        assert await caller.say("Yes.") == "Book it. For two. True"


@pytest.mark.parametrize(
    ("type", "language", "cause"), [(dict, "en", "dict"), (int, "es", "English")]
)
async def test_what_cannot_be_asked_is_an_error(type, language, cause):
    async def agent(call, said):
        yield await call.ask("What?", type)

    async with Conversation(agent, language=language, strict=False) as caller:
        await caller.say("Hello.")
    assert any(cause in event.get("message", "") for event in caller.events)


@pytest.mark.parametrize(
    ("type", "said", "value"),
    [
        (bool, "Yes, cancel it.", True),
        (bool, "No, don't cancel.", False),
        (str, "Cancel my order.", "Cancel my order."),
        (str, "A repeat prescription, please.", "A repeat prescription, please."),
        (["renew", "cancel"], "Cancel.", "cancel"),
        (PIN, "I don't know, maybe 1234.", "1234"),
        (PIN, "Hang on, it's one two three four.", "1234"),
    ],
)
async def test_an_answer_is_not_taken_for_giving_up(type, said, value):
    async with asking(type, confirm=False) as caller:
        await caller.say("Hello.")
        assert await caller.say(said) == "Thanks."
    assert caller.call.state["value"] == value


async def test_asking_for_a_person_leaves_a_form_even_at_an_optional_field():
    class Form(pydantic.BaseModel):
        vip: bool = True

    async with asking(Form) as caller:
        await caller.say("Hello.")
        await caller.say("I would like to talk to a human.")
    assert "human" in str(caller.call.state["value"])


async def test_an_answer_to_the_last_question_is_not_taken_for_the_next():
    async def agent(call, said):
        await call.ask("Is that you?", bool)
        yield str(await call.ask("Shall I close the account?", bool))

    async with Conversation(agent) as caller:
        await caller.say("Hello.")
        await caller.speak("Yes.")
        await caller.listen(words=1)
        await caller.speak("That's right.")
        assert await caller.listen(words=4) == "Shall I close the"
        assert await caller.say("No.") == "False"


async def test_a_read_back_is_agreed_to_only_when_heard_and_with_nothing_changed():
    async with asking(offhook.Digits(5)) as caller:
        await caller.say("Hello.")
        await caller.speak("12345")
        await caller.listen(words=4)
        assert await caller.say("Mm-hmm.") == "I have 1 2 3, 4 5. Is that right?"
        assert "4 8." in await caller.say("Yeah, the last digit is eight.")
        await caller.say("Yes.")
    assert caller.call.state["value"] == "12348"


async def test_a_secret_that_is_said_again_is_masked():
    async with asking(PIN, secret=True, confirm=False) as caller:
        await caller.say("Hello.")
        await caller.say("4711")
        assert await caller.say("That's four seven one one.") == "Again That's [secret]."
    assert [m["content"] for m in caller.call.history[:4:3]] == ["Hello.", "Thanks."]


async def test_an_agent_that_hangs_after_an_answer_has_failed():
    async def agent(call, said):
        await call.ask("Shall I?", bool)
        await asyncio.Event().wait()
        yield ""

    async with Conversation(agent, strict=False) as caller:
        await caller.say("Hello.")
        await caller.speak("Yes.")
        await caller.wait(62)
        assert "something went wrong" in await caller.listen()


async def test_a_tool_has_its_whole_timeout_after_an_answer():
    done = asyncio.Event()

    async def book(call: offhook.Call):
        await call.ask("Shall I?", bool)
        await done.wait()

    chat = ScriptedChat(tool_call("book"), "Booked.")
    async with Conversation(offhook.ChatAgent(tools=[book], tool_timeout=10), chat=chat) as caller:
        await caller.say("Book it.")
        await caller.wait(7)
        await caller.speak("Yes.")
        await caller.wait(8)
        done.set()
        assert (await caller.listen()).endswith("Booked.")
    assert caller.tool_calls[0].result == "Done."
