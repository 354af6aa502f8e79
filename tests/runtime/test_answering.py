"""Who answered an outbound call, on the virtual clock."""

import asyncio

import numpy as np
import pytest

import offhook
from offhook.media import tones
from offhook.runtime.answering import cues
from offhook.testing import Conversation
from tests.support.calls import contents, of
from tests.support.light import parrot
from tests.support.tones import tone

AWAY = "Hi, this is Ann. Please leave a message after the tone."


async def beep(caller):
    for frame in tone(0.4, 16000, 1000).reshape(-1, 320):
        await caller.tick(frame)


@pytest.mark.parametrize(
    ("words", "who", "greeting", "reply"),
    [
        ("Hello?", "person", "It is the clinic.", "It is the clinic."),
        ("Hello?", "person", "Hello! How can I help?", "You said Hello?"),
        ("For sales, press 1.", "menu", "It is the clinic.", "You said For sales, press 1."),
        ("Please state your name.", "screener", "It is the clinic.", "It is the clinic."),
    ],
)
async def test_the_callee_speaks_first(words, who, greeting, reply):
    async with Conversation(parrot, greeting=greeting, outbound=True) as caller:
        await caller.wait(2)
        assert not of(caller, "word")
        await caller.speak(words)
        await caller.wait(0.9)
        assert caller.call.answered_by == who
        await caller.wait(3)
    assert contents(caller) == [words, reply]


async def test_after_silence_the_agent_begins():
    async with Conversation(parrot, greeting="Hello?", outbound=True) as caller:
        await caller.wait(5)
    assert caller.call.answered_by == "unknown" and contents(caller) == ["Hello?"]


@pytest.mark.parametrize(
    ("words", "beeps"), [(AWAY, True), (AWAY, False), ("Yo, it is Ann here.", True)]
)
async def test_a_message_is_left_after_the_beep(words, beeps):
    async def on_answer(call):
        call.voicemail = "Please ring us."

    async with Conversation(offhook.App(parrot, on_answer=on_answer), outbound=True) as caller:
        await caller.speak(words)
        await caller.wait(2 if words == AWAY else 0.4)
        assert not of(caller, "word")
        await (beep(caller) if beeps else caller.wait(1.6))
        await caller.wait(1.5)
        assert (
            contents(caller) == [words, "Please ring us."] and caller.call.end_reason == "voicemail"
        )


async def test_without_a_message_a_voicemail_is_hung_up_on():
    async with Conversation(parrot, greeting="Hi.", outbound=True) as caller:
        await caller.speak(AWAY)
        await caller.wait(1)
        assert caller.call.end_reason == "voicemail" and not of(caller, "word")


async def test_the_agent_presses_a_key_and_waits_on_hold_for_a_person():
    async def agent(call, said):
        await call.press("2")
        yield f"I heard {await call.wait_on_hold()}"

    async with Conversation(agent, outbound=True) as caller:
        await caller.speak("For billing, press 2.")
        sent = [await caller.tick(np.zeros(320, "f4")) for _ in range(100)]
        spectrum = np.abs(np.fft.rfft(np.concatenate([f for f in sent if f is not None]), 8000))
        assert min(spectrum[697], spectrum[1336]) > 10 * max(spectrum[852], spectrum[1209])
        for words in ("Your call is important to us.", "La la la.", "Hello, please hold."):
            await caller.speak(words)
            await caller.wait(40)
        await caller.speak("This is Sam, how can I help?")
        await caller.wait(4)
    assert contents(caller)[-1] == "I heard This is Sam, how can I help?"
    assert "important" not in str(caller.call.history)


async def test_a_hold_has_its_limit_and_a_bad_key_is_refused():
    async with Conversation(parrot) as caller:
        holding = asyncio.create_task(caller.call.wait_on_hold(5))
        await caller.wait(6)
        with pytest.raises(offhook.OffhookError, match="within 5 s"):
            await holding
        with pytest.raises(offhook.OffhookError, match="keys of 0-9"):
            await caller.call.press("1x")
        assert await caller.say("Hi.") == "You said Hi."


@pytest.mark.parametrize(
    "words",
    [
        "She's not here right now, would you like to leave a message?",
        "May I ask who's calling?",
        "I'm driving, can I call you back?",
        "Thank you for calling Acme, this is Jo, how can I help?",
    ],
)
def test_a_person_who_sounds_like_a_machine(words):
    assert cues.speaker(words) == "person"


async def test_speech_holds_no_beep(say):
    detector, speech = tones.BeepDetector(), await say("Hello? Oh, who is this? Ooh, I see. Mm.")
    assert not any(map(detector.feed, speech[: len(speech) // 320 * 320].reshape(-1, 320)))


@pytest.mark.parametrize(
    ("words", "person"),
    [
        ("Thank you for holding.", False),
        ("Thank you for waiting. Someone will be right with you.", False),
        ("Did you know that you can pay online?", False),
        ("Billing, Sam here.", True),
        ("Thanks for holding, what's your account number?", True),
    ],
)
def test_what_ends_a_hold(words, person):
    assert cues.ends_hold(words) == person
