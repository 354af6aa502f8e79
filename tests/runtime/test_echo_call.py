"""Echo in a whole call: real speech and voice activity, on a virtual clock."""

import asyncio
from collections import deque

import numpy as np
import pytest

from offhook.core.app import App
from offhook.core.synthesizer import AudioDelta
from offhook.media.pcm import silence
from offhook.media.vad import VoiceActivity
from offhook.runtime.live_call import LiveCall
from offhook.runtime.session import CallEngines, Session
from offhook.testing import ScriptedChat
from offhook.testing.clock import VirtualClock
from offhook.testing.speech import ToldRecogniser
from tests.support.light import parrot

GREETING = "Hello and welcome to the coffee shop where we are happy to take your order all day."
CUT_IN = 150  # frames


async def first_onset(greeting, caller, guard_echo):
    """The frame in which a caller is first heard, with the output back 150 ms late at -20 dB."""

    class Recorded:
        async def stream(self, clauses, options):
            async for _ in clauses:
                yield AudioDelta(greeting, 16000, 0, last=True)

    clock, echo_path = VirtualClock(), deque(silence(2400))
    call = LiveCall("echo", parrot, ScriptedChat(), greeting="Hello")
    call_engines = CallEngines(ToldRecogniser(), Recorded(), VoiceActivity, guard_echo)
    session = Session(call, App(parrot), call_engines, clock, 16000)
    running = asyncio.create_task(session.run())
    session.connect()
    caller = np.concatenate([silence(CUT_IN * 320), caller, silence(8 * 16000)])
    try:
        for n in range(400):
            await asyncio.sleep(0)
            clock.advance(0.02)
            frame = session.pull_frame()
            echo_path.extend(silence(320) if frame is None else 0.1 * frame)
            echo = np.array([echo_path.popleft() for _ in range(320)])
            session.push_audio(echo + caller[n * 320 : (n + 1) * 320])
            if session.state == "hearing":
                return n
        return None
    finally:
        session.end("caller")
        await running


@pytest.mark.parametrize("guard_echo", [True, False])
async def test_the_greeting_interrupts_itself_only_without_the_guard(say, guard_echo):
    onset = await first_onset(await say(GREETING), silence(0), guard_echo)
    assert (onset is None) == guard_echo


async def test_the_caller_can_cut_in_over_the_echo(say):
    onset = await first_onset(await say(GREETING), await say("Stop, I want tea."), True)
    assert CUT_IN <= onset < CUT_IN + 25
