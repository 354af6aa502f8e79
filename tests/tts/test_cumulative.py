import asyncio
import runpy
import threading
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace as Output

import numpy as np
import pytest
import torch

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import BackendError
from offhook.server.engine_loader import Engines
from offhook.testing.speech import ToldRecogniser
from tests.support.standin_speech import audio_of, clauses, spoken

RAMP = np.arange(100, dtype=np.float32) / 128


async def said(*outputs):
    deltas = await spoken(offhook.CumulativeVoice(lambda text, options: iter(outputs)), "Hi.")
    return audio_of(deltas).tolist(), deltas[-1].rate


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: x.tolist(),
        lambda x: (x * 32768).astype(np.int16),
        lambda x: torch.tensor(x, requires_grad=True)[None, None],
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: [torch.tensor(x)],
        lambda x: [torch.tensor(x[:9]), x[9:]],
        lambda x: np.stack([x, x]),
        lambda x: np.stack([x, x], axis=1),
        lambda x: {"audio": x, "latent": x[:1]},
        lambda x: Output(multimodal_output={"model_outputs": [x]}),
        lambda x: Output(multimodal_output={}, outputs=[Output(multimodal_output={"latent": x})]),
    ],
)
async def test_only_what_is_new_is_played(wrap):
    outputs = wrap(RAMP[:60]), None, {}, [], Output(outputs=[]), wrap(RAMP[:60]), wrap(RAMP)
    assert await said(*outputs) == (RAMP.tolist(), 24000)


async def test_a_shorter_output_is_a_restart():
    audio, _ = await said(RAMP[:60], RAMP[:30], RAMP[:40])
    assert audio == [*RAMP[:60], *RAMP[:40]]


A, B, C = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 5000)).astype(np.float32)
HUSH = np.zeros(5000, np.float32)
CHUNKS = [
    [A, B, C],
    [A[:100], B[:900], C],
    [HUSH, HUSH, A, HUSH, HUSH, B, HUSH, HUSH],
    [A, HUSH[:99], HUSH, np.concatenate([HUSH, B])],
    [HUSH, HUSH, HUSH],
    [RAMP[70:80], RAMP[80:90], RAMP[90:]],
]


@pytest.mark.parametrize("chunks", CHUNKS)
async def test_nothing_is_lost_or_doubled(chunks):
    whole = np.concatenate(chunks).tolist()
    so_far = [np.concatenate(chunks[: n + 1]) for n in range(len(chunks))]
    repeated = [output for output in so_far for _ in range(2)] if any(whole) else so_far
    for outputs in (chunks, so_far, repeated):
        assert (await said(*outputs))[0] == whole


async def test_a_model_that_revises_its_audio_a_little_is_not_doubled():
    audio, _ = await said(A, np.concatenate([A + C / 10, B]), np.concatenate([A, B + C / 10]))
    assert audio == [*A, *B]


@pytest.mark.parametrize(
    ("stated", "rate"),
    [({"sr": [torch.tensor(16000)]}, 16000), ({"sample_rate_hz": 8000}, 8000), ({"sr": 0}, 24000)],
)
async def test_the_rate(stated, rate):
    assert (await said({"audio": RAMP, **stated}))[1] == rate


async def test_what_is_not_audio_is_named():
    with pytest.raises(BackendError, match="must yield audio, not str"):
        await said("words")
    with pytest.raises(BackendError, match="function that yields"):
        await spoken(offhook.CumulativeVoice(lambda text, options: RAMP), "Hi.")


async def test_an_async_model_that_reuses_its_buffer_and_then_hangs():
    async def generate(text, options):
        buffer = RAMP.copy()
        yield buffer
        buffer[:] = 0
        await asyncio.Event().wait()

    stream = offhook.CumulativeVoice(generate, timeout=0.05).stream(
        clauses("Hi."), offhook.VoiceOptions()
    )
    assert (await anext(stream)).audio.tolist() == RAMP.tolist()
    with pytest.raises(BackendError, match="made nothing"):
        async for _ in stream:
            pass


async def test_a_plain_model_runs_off_the_loop_and_is_closed_on_cancel():
    threads, resume, closed = set(), threading.Event(), threading.Event()

    def generate(text, options):
        try:
            yield RAMP[:50]
            resume.wait(10)
            yield RAMP
            threads.add("went on")
        finally:
            threads.add(threading.current_thread())
            closed.set()

    voice = offhook.CumulativeVoice(generate)
    async with aclosing(voice.stream(clauses("One.", "Two."), offhook.VoiceOptions())) as deltas:
        await anext(deltas)
    resume.set()
    assert await asyncio.to_thread(closed.wait, 10)
    assert len(threads) == 1 and threading.current_thread() not in threads


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        lambda text: {"text": "", "llm_output_text": text},
        lambda text: Output(multimodal_output={"text": text}, outputs=[Output(text=text and "no")]),
        lambda text: Output(outputs=[Output(text=text)]),
    ],
)
async def test_cumulative_text(wrap):
    @offhook.cumulative
    @offhook.speculative
    async def agent(call, said):
        for text in ("Hi", "", "Hi", "Hi you", "Hi", "Bye"):
            yield wrap(text)

    assert [text async for text in agent(None, "")] == ["Hi", " you", "Hi", "Bye"]
    assert agent.speculative


async def test_the_example_takes_a_call(serve):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "own_voice.py")
    voice = offhook.CumulativeVoice(example["generate"])
    server = await serve(example["parrot"], Engines(voice, recogniser=ToldRecogniser()))
    async with Caller(server.url) as caller:
        caller.send({"type": "text", "text": "hello"})
        assert (await caller.next("reply"))["text"] == "You said: hello"
    assert sum(packet.seconds for packet in caller.packets if packet.audible) > 0.5
