"""A model job that crashes or runs out of memory fails its own requests, and the next succeeds."""

import asyncio
import gc
import weakref
from contextlib import closing

import numpy as np
import pytest
import torch

from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.workers import Workers
from offhook.llm.embedded.caches import Caches
from offhook.tts.piper.scheduler import Scheduler
from tests.support.standin_speech import audio_of, spoken


class Panic(BaseException):
    pass


FAULTS = [torch.OutOfMemoryError, MemoryError, Panic, SystemExit, StopIteration]


@pytest.fixture
def no_collection():
    """Memory must come back at once, not whenever cycles are next looked for."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_worker_outlives_its_job_and_frees_its_memory(fault, no_collection):
    held = []

    def job():
        tensor = torch.zeros(8)
        held.append(weakref.ref(tensor))
        raise fault

    with closing(Workers(1, count=1)) as workers:
        with pytest.raises(Exception) as raised:
            await workers.run(job, 0)
        assert fault.__name__ in repr(raised.value) and held[0]() is None
        assert await workers.run(lambda: "next") == "next" and not workers._live


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_batch_that_does_not_fit_runs_singly_in_its_memory(workers, fault, no_collection):
    held, sizes = weakref.WeakSet(), []

    def work(items):
        crowded = bool(held)
        held.add(tensor := torch.nn.Identity())
        sizes.append(len(items))
        if crowded or len(items) > 1 or items == ["huge"]:
            raise fault(tensor.training)
        return items

    with closing(Scheduler(workers, batching=True)) as scheduler:
        gate = asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), asyncio.get_running_loop())
        workers.beside[-1].submit(gate.result, -10)  # so that the steps meet in the queue
        steps = [scheduler.run(work, item, 0, batch=4) for item in ("a", "huge", "b")]
        a, huge, b = await asyncio.gather(*steps, return_exceptions=True)
        assert (a, b, sizes[0]) == ("a", "b", 3) and isinstance(huge, Exception)
        assert await scheduler.run(work, "c", 0) == "c" and not scheduler._running


def fail_once(monkeypatch, owner, name, error, after=0):
    real, calls = getattr(owner, name), []

    def failing(*args, **kwargs):
        calls.append(None)
        if len(calls) == after + 1:
            raise error
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, failing)


async def test_the_voice_recovers_and_keeps_no_broken_phrase(voice, monkeypatch):
    text, decoder = "Thank you for calling us today.", voice.voices[voice.default].model.decoder
    before = audio_of(await spoken(voice, text, seed=1))
    fail_once(monkeypatch, decoder, "_residual", torch.OutOfMemoryError(), after=12)
    with pytest.raises(torch.OutOfMemoryError):
        await spoken(voice, text, reusable=True)
    assert np.array_equal(audio_of(await spoken(voice, text, seed=1)), before)
    assert len(audio_of(await spoken(voice, text, reusable=True))) > len(before) / 2


@pytest.mark.parametrize("step", ["encode", "decode"])
async def test_whisper_recovers(whisper, say, monkeypatch, step):
    clip = await say("Good morning to you.")
    fail_once(
        monkeypatch, whisper._model, step, RuntimeError("CUDA failed with error out of memory")
    )
    both = (whisper.transcribe(clip, RecogniserOptions()) for _ in range(2))
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    failed, heard = sorted(outcomes, key=lambda each: not isinstance(each, BackendError))
    assert "out of memory" in str(failed) and "morning" in heard.text.lower()


class Copier:
    """A network whose cache is its tokens, and whose logits are its cache."""

    def new_cache(self):
        return torch.zeros(16, 1)

    def forward(self, tokens, cache, start):
        cache[start : start + len(tokens), 0] = torch.tensor(tokens, dtype=torch.float32)
        return cache[: start + len(tokens), 0].clone()


@pytest.mark.parametrize("step", ["new_cache", "forward"])
def test_a_chat_out_of_memory_gives_up_idle_caches_and_spares_the_busy(monkeypatch, step):
    caches = Caches(network := Copier())

    def ask(*tokens):
        with caches.lend(np.array(tokens), len(tokens)) as cache:
            assert caches.step(cache, np.array(tokens)).tolist() == list(tokens)
        return cache

    ask(1, 2, 3)
    with caches.lend(np.array([4, 5]), 2) as busy:
        caches.step(busy, np.array([4, 5]))
        fail_once(monkeypatch, network, step, torch.OutOfMemoryError())
        with pytest.raises(torch.OutOfMemoryError):
            ask(1, 7, 8)
        assert caches.kept == [busy]
        assert caches.step(busy, np.array([4, 5, 6])).tolist() == [4, 5, 6]
    ask(1, 7, 8)
