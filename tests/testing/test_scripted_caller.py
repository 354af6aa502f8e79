"""Spoken calls through a phone codec."""

import numpy as np
import pytest

import offhook
from offhook.media import files
from offhook.testing import ScriptedCaller


async def parrot(call, said):
    yield f"You said: {said} And that is all that I have to say about it."


async def test_a_number_with_pauses_is_one_turn():
    async def agent(call, said):
        call.state["pin"] = await call.ask("What is your PIN?", offhook.Digits(4), confirm=False)
        yield "Thank you."

    async with ScriptedCaller(agent) as caller:
        assert await caller.say("I would like to log in.") == "What is your PIN?"
        assert await caller.say("Four, seven.", 1.2, "Six, three.") == "Thank you."
    assert caller.call.state["pin"] == "4763"
    assert not caller.talked_over and 0.35 <= caller.waited < 1


async def test_a_recording_over_noise_cuts_in_and_a_talk_over_is_noticed(say, tmp_path):
    files.write(path := tmp_path / "stop.wav", await say("Please stop talking now."), 16_000)
    hiss = np.random.default_rng(0).normal(size=16_000)
    async with ScriptedCaller(parrot, background=hiss, codec="pcma") as caller:
        await caller.speak("What time do you open?")
        await caller.listen(words=3)
        assert "stop talking" in await caller.say(path)
        assert caller.call.usage.interruptions == 1
        await caller.speak("What time do you open?", 2, "On Sunday.")
        assert caller.talked_over


async def test_a_muttered_word_is_still_the_caller_s(say):
    async with ScriptedCaller(parrot) as caller:
        await caller.say(await say("What time do you open?"))
        assert "onderful" in await caller.say(await say("Wonderful.") / 12)


async def test_a_much_quieter_talker_takes_no_turn_and_holds_none_open(say):
    question = await say("What time do you open?")
    television = await say("And now the weather for the rest of the week in the north.") / 15
    async with ScriptedCaller(parrot) as caller:
        await caller.say(question)
        assert await caller.say(television) == ""
        await caller.speak(question / 2, television)
        assert caller.talked_over  # the television, that is
    assert caller.call.usage.turns == 2


def test_an_unknown_codec_is_named():
    with pytest.raises(offhook.OffhookError, match="pcmu"):
        ScriptedCaller(parrot, codec="gsm")
