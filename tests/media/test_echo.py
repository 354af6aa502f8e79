from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks import real_echo
from benchmarks.echo_line import RATE, SIZE, Line, listen, placed
from benchmarks.scoring import slots_heard
from offhook.core.recogniser import RecogniserOptions
from offhook.core.synthesizer import VoiceOptions
from offhook.media.echo import EchoGuard
from offhook.media.resampler import resample
from offhook.tts.piper.synthesizer import PiperSynthesizer

SECONDS = 6
LINES = {
    "plain": Line(delay=0.15, gain=-20),
    "loud room": Line(delay=0.06, gain=-8, reverb=0.35, direct=4, clip=0.6),
    "far phone": Line("pcmu", delay=0.58, gain=-14, band=(300, 3400), noise=-55),
    "unsteady": Line(delay=0.3, gain=-15, drift=1e-4, jump=(2.5, 0.04), stalls=1),
    "muted a while": Line(delay=0.2, gain=-15, mute=(2.0, 3.1)),
}
every_line = pytest.mark.parametrize("line", LINES.values(), ids=LINES)


async def spoken(voice, text):
    async def clauses():
        yield text

    deltas = [delta.audio async for delta in voice.stream(clauses(), VoiceOptions(seed=1))]
    return resample(np.concatenate(deltas), voice.sample_rate, RATE)


@pytest.fixture(scope="module")
def john(workers):
    return PiperSynthesizer("en_US-john-medium", workers, "cpu")


@pytest.fixture
async def agent(voice):
    text = "Hello, thanks for calling. We are open from nine until six, on every day but Sunday."
    return placed(await spoken(voice, text), 0.1, SECONDS)


@pytest.fixture
async def order(john):
    return await spoken(john, "I would like a large coffee with milk.")


@every_line
def test_echo_is_never_heard_as_speech(line, agent):
    incoming = line.carry(agent, 0 * agent)
    assert listen(line, agent, incoming, guarded=False).onsets
    assert not listen(line, agent, incoming).onsets


@every_line
async def test_the_caller_cuts_in_over_echo_with_their_words(line, agent, order, whisper):
    caller = placed(order, 3.3, SECONDS)
    without_echo = listen(line, agent, replace(line, gain=None).carry(agent, caller), False)
    paused = partial(line.carry, caller=caller)
    heard = listen(line, agent, paused(agent), paused=paused)
    assert heard.onsets[0] == pytest.approx(without_echo.onsets[0], abs=0.2)
    said = await whisper.transcribe(np.concatenate(heard.frames), RecogniserOptions(language="en"))
    assert slots_heard(["large coffee", "milk"], said.text) == 2
    assert not slots_heard(["calling", "open", "nine"], said.text)


@pytest.mark.parametrize("codec", ["opus", "pcmu"])
def test_a_line_without_echo_is_untouched(codec, agent, order):
    line = Line(codec, gain=None)
    heard = listen(line, agent, line.carry(agent, placed(order, 1.2, SECONDS)))
    assert heard.onsets
    assert not heard.changed


@pytest.mark.parametrize("at", [0.2, 0.4, 0.6])
def test_the_greetings_first_words_can_be_interrupted(at, agent, order):
    line = Line(gain=None)
    incoming = line.carry(agent, placed(order, at, SECONDS))
    unguarded = listen(line, agent, incoming, guarded=False)
    assert listen(line, agent, incoming).onsets[0] == pytest.approx(unguarded.onsets[0], abs=0.11)


def test_the_guard_lets_go_when_the_echo_ends(agent):
    line = Line()
    echo, none = (replace(line, gain=gain).carry(agent, 0 * agent) for gain in (-20, None))
    heard = listen(line, np.tile(agent, 3), np.concatenate([echo, none, none]))
    last = np.concatenate(heard.frames[-200:])
    assert heard.changed
    assert np.array_equal(last, none[-201 * SIZE : -SIZE])


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_echo_is_silenced_at_each_rate_and_a_silent_agent_changes_nothing(rate, agent):
    guard, late = EchoGuard(rate), placed(agent, 0.2, SECONDS) * np.float32(0.1)
    frames, left = late.reshape(-1, SIZE), 0.0
    for out, frame in zip(
        resample(agent, RATE, rate).reshape(len(frames), -1), frames, strict=True
    ):
        guard.played(out)
        left += np.square(guard.clean(frame)).sum()
    assert left < 1e-3 * np.square(late).sum()
    for _ in range(75):
        guard.played(None)
    assert all(guard.clean(frame) is frame for frame in frames)


@pytest.mark.parametrize("delay", [0.0, 0.04, 0.15, 0.35])
@pytest.mark.parametrize("gain", [1.0, 0.3])
def test_real_echo_stops_no_reply_and_the_caller_over_it_is_heard(speech, delay, gain):
    (cleaned,), _ = real_echo.guarded([real_echo.recorded(speech, "both", delay, gain)])
    assert 3.7 < real_echo.onsets(cleaned)[0] < 5  # the caller begins after 3.7 s
