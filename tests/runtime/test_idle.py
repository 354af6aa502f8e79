"""What keeps a silent call open, and what does not."""

import json

import pytest

from offhook.testing import Conversation
from tests.support.light import parrot

TYPING = json.dumps({"type": "typing"})


def said(caller):
    return [message["content"] for message in caller.call.history]


@pytest.mark.parametrize(("every", "length"), [(20, 0.3), (5, 0.1), (2, 1.5), (0, 20)])
async def test_noise_does_not_keep_a_dead_call_open(every, length):
    async with Conversation(parrot) as caller:
        for _ in range(round(120 / (every + length))):
            await caller.wait(every)
            await caller.noise(length)
    prompt, goodbye = said(caller)
    assert "still there" in prompt and goodbye.endswith("Goodbye.")
    assert caller.call.end_reason == "idle"


async def test_a_sound_that_may_have_been_the_caller_restarts_the_timer():
    async with Conversation(parrot) as caller:
        for _ in range(2):
            await caller.wait(25)
            await caller.noise()
            await caller.wait(25)
            assert await caller.say("Hello.") == "You said Hello."
    assert said(caller) == ["Hello.", "You said Hello."] * 2


async def test_a_long_turn_that_begins_just_before_the_prompt_is_not_talked_over():
    words = " ".join(["and on"] * 20) + " it goes."
    async with Conversation(parrot) as caller:
        await caller.wait(29)
        assert await caller.say(words) == f"You said {words}"
    assert len(said(caller)) == 2


async def test_a_caller_who_is_typing_is_not_idle():
    async with Conversation(parrot) as caller:
        for _ in range(20):
            await caller.wait(5)
            caller.session.receive(TYPING)
        assert await caller.type("At last.") == "You said At last."
    assert len(said(caller)) == 2


async def test_typing_stops_the_goodbye():
    async with Conversation(parrot) as caller:
        await caller.wait(60.3)
        caller.session.receive(TYPING)
        await caller.wait(10)
        assert caller.call.end_reason is None
