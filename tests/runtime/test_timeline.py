"""A client that asks is told each turn's steps, and every record is told the reasons."""

import asyncio
import datetime
import json

import pytest

import offhook
from offhook.core.observer import CallObserver
from offhook.core.recogniser import Transcript
from offhook.testing import Conversation, ScriptedChat, tool_call
from offhook.testing.conversation import SOUND

ASK = {"offhook": "timeline", "tools": True}
STORY = "Once there was a lighthouse on a rock, and every night the keeper climbed up to its lamp."


class Notes(CallObserver):
    def __init__(self):
        self.events = []

    def note(self, event):
        self.events.append(event)

    def reasons(self, type):
        return [event["reason"] for event in self.events if event["type"] == type]


async def narrator(call, said):
    yield STORY if "story" in said else "Fine."


def noted(agent=narrator, **options):
    notes = Notes()
    return Conversation(agent, observers=lambda *_: [notes], **options), notes


def calling(tools, *script, **options):
    return Conversation(offhook.ChatAgent(tools=tools, **options), chat=ScriptedChat(*script))


def steps(caller, stage=None):
    """Each with its start and its end merged."""
    merged = {}
    for event in caller.events:
        if event["type"] == "step" and stage in (None, event["stage"]):
            merged[event["id"]] = merged.get(event["id"], {}) | event
    return list(merged.values())


def echo(text: str):
    return text


async def test_a_spoken_turn_with_a_tool_has_every_stage():
    async with calling([echo], tool_call("echo", text="hi"), "One. Two. Three.") as caller:
        await caller.send(ASK)
        await caller.say("What is the time?")
    seen = steps(caller)
    stages = ["recogniser", "pause", "chat", "tool", "chat", "voice"]
    assert [step["stage"] for step in seen] == stages
    assert {(step["turn"], step["outcome"]) for step in seen} == {(1, "done")}
    recogniser, pause, chat, tool, *_ = seen
    assert pause["at_ms"] <= recogniser["at_ms"] < pause["at_ms"] + pause["ms"] <= chat["at_ms"]
    assert (tool["name"], tool["arguments"], tool["result"]) == ("echo", '{"text": "hi"}', "hi")


async def test_the_voices_step_ends_at_its_first_audio_however_long_the_clause():
    async def rambler(call, said):
        yield "and so on " * 10

    async with Conversation(rambler) as caller:
        await caller.send(ASK)
        await caller.speak("Go on.")
        await caller.listen(words=1)
        (sounding,) = steps(caller, "voice")
        await caller.listen()
    (over,) = steps(caller, "voice")
    assert over["ms"] <= sounding["ms"] and over["outcome"] == "done"


async def test_a_client_that_does_not_ask_gets_nothing_new():
    async with calling([echo], tool_call("echo", text="hi"), "Done.") as caller:
        await caller.noise()
        await caller.say("Hello.")
    types = {event["type"] for event in caller.events}
    assert types == {"state", "transcript", "latency", "word", "reply", "hangup"}


async def test_the_request_is_not_for_the_application_and_may_be_repeated():
    got = []
    caller, notes = noted(offhook.App(narrator, on_app=lambda call, data: got.append(data)))
    async with caller:
        for data in (ASK, ASK, {"offhook": "other"}, ["offhook"]):
            await caller.send(data)
        await caller.type("Hello.")
    assert got == [{"offhook": "other"}, ["offhook"]]
    assert [step["stage"] for step in steps(caller)] == ["pause", "voice"]
    assert not {"step", "timeline"} & {event["type"] for event in notes.events}


@pytest.mark.parametrize(("entitled", "wanted"), [(False, True), (True, False)])
async def test_tools_are_only_timed_unless_a_developer_asks(entitled, wanted):
    async with calling([echo], tool_call("echo", wrong="swordfish"), "Done.") as caller:
        caller.session._bus.debug_errors = entitled
        await caller.send(ASK | {"tools": wanted})
        await caller.type("Hello.")
    assert {"type": "timeline", "tools": False} in caller.events
    assert [step["outcome"] for step in steps(caller, "tool")] == ["done"]
    assert "echo" not in (sent := json.dumps(caller.events)) and "swordfish" not in sent


async def test_a_running_tool_shows_at_once_and_then_its_timeout_and_its_late_result():
    done = asyncio.Event()

    async def slow():
        await done.wait()
        return "x" * 5000

    async with calling([slow], tool_call("slow"), "Sorry.", "Here.", tool_timeout=2) as caller:
        await caller.send(ASK)
        await caller.speak("Look it up.")
        await caller.wait(1.5)
        assert [(step["name"], "ms" in step) for step in steps(caller, "tool")] == [("slow", False)]
        await caller.listen()
        assert [step["outcome"] for step in steps(caller, "tool")] == ["timeout"]
        done.set()
        await caller.wait(0.1)
        await caller.listen()
    (step,) = steps(caller, "tool")
    assert (step["outcome"], step["result"]) == ("late", "x" * 2000 + "…")


@pytest.mark.parametrize(
    ("kind", "answer", "again", "other"),
    [
        (offhook.Digits(4), "4711", "pin 4-7-1-1", "hello"),
        (offhook.Digits(4), "4711", "four seven double one", "hello"),
        (offhook.Digits(4), "4711", "x" * 1986 + " 4711", "hello"),
        (offhook.Email, "ada@example.com", "ADA@example.com", "hello"),
        (str, "Zürich", "Zürich", "hello"),
        (datetime.date, "2 January 1990", "the second of January", "[secret]"),
    ],
)
async def test_a_secret_answer_is_in_no_tools_step(kind, answer, again, other):
    async def verify(call: offhook.Call):
        return str(await call.ask("What is it?", kind, secret=True, confirm=False))[::-1]

    script = tool_call("verify"), tool_call("echo", text=again), tool_call("echo", text="hello")
    async with calling([verify, echo], *script, "Done.") as caller:
        await caller.send(ASK)
        await caller.type("Hello.")
        assert await caller.type(answer) == "Done."
    asking, repeating, unrelated = steps(caller, "tool")
    assert (asking["name"], asking["result"]) == ("verify", "[secret]")
    assert repeating["arguments"] == repeating["result"] == "[secret]"
    assert (unrelated["name"], unrelated["result"]) == ("echo", other)


async def test_why_a_spoken_turn_ended():
    caller, notes = noted()
    async with caller:
        await caller.say("What time do you close?")
        await caller.say("I would like a coffee and")
        await caller.speak("Well")
        await caller.wait(0.1)
        caller.recogniser.out.put_nowait(Transcript("end_of_turn", "Well then."))
        await caller.listen()
        await caller.speak("Hold on")
        committed = asyncio.create_task(caller.session.turn_control.commit())
        await caller.wait(0.1)
        await committed
        caller.call.turns = offhook.TurnOptions(max_turn=1)
        await caller.speak("One two three four")
        await caller.listen()
    assert notes.reasons("turn_end") == ["finished", "silence", "recogniser", "client", "max_turn"]
    finished, trailing, *_ = (event for event in notes.events if event["type"] == "turn_end")
    assert finished["probability"] > 0.5 > trailing["probability"]
    assert 350 <= finished["silence_ms"] < 750 < trailing["silence_ms"]


async def test_why_a_typed_turn_ended():
    caller, notes = noted()
    async with caller:
        await caller.press("12#")
        await caller.type("Hello.")
        await caller.press("12")
        await caller.press("1" * 64)
    assert notes.reasons("turn_end") == ["hash_key", "typed", "digit_timeout", "max_digits"]


async def test_why_a_sound_was_ignored():
    caller, notes = noted(strict=False)
    async with caller:
        await caller.noise()
        await caller.listen()
        await caller.speak("Tell me a story.")
        await caller.listen(words=3)
        await caller.say("Mm-hm.")
        await caller.speak("Never")
        caller.session.turn_control.clear()
        await caller.speak("Hello")
        caller.recogniser.out.put_nowait(offhook.BackendError("it is down"))
        await caller.listen()
    assert notes.reasons("ignored") == ["no_words", "backchannel", "cleared", "lost"]
    assert notes.reasons("turn_end") == ["finished"]


@pytest.mark.parametrize("over_the_agent", [False, True])
async def test_a_voice_in_the_background_is_noted_but_not_again_and_again(over_the_agent):
    caller, notes = noted()
    async with caller:
        await caller.speak("Tell me a story.")
        await caller.listen(words=6 if over_the_agent else None)
        for _ in range(4):
            for _ in range(100):
                await caller.tick(SOUND / 30)
            await caller.wait(0.3)
    assert notes.reasons("ignored") == ["background"] * (1 if over_the_agent else 2)
