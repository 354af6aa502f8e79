"""What a caller hears while an engine is down."""

from contextlib import asynccontextmanager

import numpy as np

from offhook.core.errors import BackendError
from offhook.core.synthesizer import AudioDelta
from offhook.testing import Conversation
from tests.support.light import parrot

APOLOGY = "Sorry, something went wrong. Could you say that again?"


def refusing(recogniser):
    """Makes a live recogniser refuse every connection, until the function returned is called."""

    @asynccontextmanager
    async def refuse(options):
        raise BackendError("the recogniser cannot be reached")
        yield

    recogniser.open = refuse
    return lambda: delattr(recogniser, "open")


async def test_each_lost_turn_gets_one_apology_once_the_caller_has_finished():
    caller = Conversation(parrot, strict=False)
    recover = refusing(caller.recogniser)
    async with caller:
        await caller.wait(5)
        for turn in range(2):
            await caller.noise(8)
            assert len(caller.call.history) == turn
            assert await caller.listen() == APOLOGY
        errors = [event for event in caller.events if event["type"] == "error"]
        assert len(errors) == 3  # the outage, and each turn that it cost
        recover()
        await caller.wait(2)
        assert await caller.say("Hello.") == "You said Hello."


async def test_speech_over_the_apology_does_not_queue_another():
    caller = Conversation(parrot, strict=False)
    refusing(caller.recogniser)
    async with caller:
        await caller.noise(2)
        await caller.listen(words=1)
        await caller.noise(1.2)
        await caller.listen()
    assert [message["content"] for message in caller.call.history] == [APOLOGY]


async def test_an_apology_that_breaks_off_is_followed_by_the_tones():
    async def breaking(clauses, options):
        await anext(clauses)
        yield AudioDelta(np.full(800, 0.01, np.float32), 8000, 0, last=True)
        raise BackendError("the speech service dropped the connection")

    async with Conversation(parrot, strict=False) as caller:
        caller.synthesizer.stream = breaking
        await caller.speak("Hello.")
        frames = [await caller.tick(np.zeros(320, np.float32)) for _ in range(200)]
    loud = [frame for frame in frames if frame is not None and frame.max() > 0.1]
    assert 15 <= len(loud) <= 21  # two tones of 0.2 s, once
