"""The GPU's path, run on the CPU: buckets, padding, static buffers, capture and its fallback."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from offhook.core.synthesizer import VoiceOptions
from offhook.engines.cuda_graphs import CudaRunner, Runner
from offhook.tts.piper.check import IDS, check
from offhook.tts.piper.fixed import Buckets, FixedVits
from offhook.tts.piper.inference import Inference, limit
from offhook.tts.piper.parity import decibels
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.vits import Style, Text, Vits
from offhook.tts.piper.voices import DEFAULT, find
from tests.support.graphs import Replaying

CPU = torch.device("cpu")
SMALL = Buckets(rows=(1, 3), ids=(16, 96), frames=(20, 64))
TINY = Buckets(rows=(1,), ids=(16,), frames=(18,))


def text(length, seed=0):
    return Text([*IDS[:length], 2], Style(0.6, 0.8), torch.Generator().manual_seed(seed))


def speak(model, texts, sizes):
    """Together, but with each row cut at other places."""
    sentences, sizes = model.encode(texts), cycle(sizes)
    audio = [[] for _ in texts]
    while rows := [n for n, sentence in enumerate(sentences) if sentence.left]:
        windows = model.render([(sentences[n], next(sizes)) for n in rows])
        for n, window in zip(rows, windows, strict=True):
            audio[n].append(window)
    return [np.concatenate(windows) for windows in audio]


@pytest.fixture(scope="module")
def plain():
    return Vits(find(DEFAULT).weights, CPU)


@pytest.fixture(scope="module")
def fixed():
    return FixedVits(find(DEFAULT).weights, CPU, buckets=SMALL)


def whole(plain, text):
    return speak(plain, [text], [64])[0]


def test_padding_and_batch_mates_leave_the_audio_alone(plain, fixed):
    for lengths in ([40, 2, 12], [4, 10]):  # the second finds the first's leavings in the buffers
        batch = speak(fixed, [text(n, n) for n in lengths], [18, 64, 24, 48])
        for n, audio in zip(lengths, batch, strict=True):
            assert decibels(whole(plain, text(n, n)), audio) >= 60


def test_a_text_longer_than_every_bucket_is_still_encoded(plain, fixed):
    ours, expected = (model.encode([Text(IDS * 2)])[0] for model in (fixed, plain))
    assert ours.starts == expected.starts


def test_a_captured_step_needs_no_python_and_nothing_from_the_host(plain, monkeypatch):
    model = FixedVits(find(DEFAULT).weights, CPU, buckets=TINY, runner=Replaying(CPU))
    monkeypatch.setattr(model.decoder, "convs", None)
    monkeypatch.setattr(model.encoder, "_conv", None)
    assert model.captured
    assert decibels(whole(plain, text(8)), speak(model, [text(8)], [18])[0]) >= 60


class Refusing(Runner):
    """Its second capture fails, and spoils the first."""

    first = True

    def capture(self, launch):
        if self.first:
            self.first = False
            return lambda: pytest.fail("a graph was replayed")
        raise RuntimeError("operation not permitted when stream is capturing\nand more")


def test_a_failed_capture_is_logged_once_and_runs_eagerly(plain, caplog):
    model = FixedVits(find(DEFAULT).weights, CPU, buckets=TINY, runner=Refusing(CPU))
    [line] = caplog.messages
    assert "eagerly" in line and line.endswith("is capturing") and not model.captured
    assert decibels(whole(plain, text(8)), speak(model, [text(8)], [18])[0]) >= 60


def test_no_model_on_the_same_stream_can_step_while_one_is_captured(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock())
    loading, speaking, free = CudaRunner(CPU), CudaRunner(CPU), []
    with ThreadPoolExecutor(1) as other:
        loading.capture(lambda: free.append(other.submit(speaking._turn.acquire, False).result()))
    assert free == [False] * 4


def test_a_dropped_voice_is_freed_without_the_collector():
    """Which might run during a capture, where destroying a graph is an error."""
    model = FixedVits(find(DEFAULT).weights, CPU, buckets=TINY)
    alive = weakref.ref(model)
    gc.disable()
    try:
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_float16_is_close(plain):
    half = FixedVits(find(DEFAULT).weights, CPU, torch.float16, TINY)
    [sentence], expected = half.encode([text(14)]), whole(plain, text(14))
    [audio] = half.render([(sentence, 18)])
    assert 40 <= decibels(expected[: len(audio)], audio) < 90


async def test_requests_share_batches_but_not_failures_or_rounding(plain, fixed, workers):
    with closing(Scheduler(workers, batching=True)) as scheduler:
        inference = Inference(fixed, scheduler)

        async def say(text, seed=None):
            options = VoiceOptions(seed=seed)
            sentence = await inference.encode(text, options)
            return np.concatenate([audio async for audio, _ in inference.play(sentence, options)])

        alone, ids = await say(text(6), seed=0), [*IDS[:8], 2]
        seeded, good, bad, other = await asyncio.gather(
            *(say(text(6), seed=0), say(Text(ids)), say(Text([1, 9999, 2])), say(Text(ids))),
            return_exceptions=True,
        )
    assert seeded.tobytes() == alone.tobytes() and isinstance(bad, IndexError)
    expected = limit(whole(plain, Text(ids)))
    assert min(decibels(expected, good), decibels(expected, other)) >= 60


async def test_the_check_runs_streams_through_the_batches(fixed, workers, monkeypatch, capsys):
    render, sizes = fixed.render, []
    monkeypatch.setattr(fixed, "render", lambda batch: sizes.append(len(batch)) or render(batch))
    monkeypatch.setattr("offhook.tts.piper.check.IDS", [*IDS[:10], 2])
    assert await check(fixed, find(DEFAULT).weights, workers, [1, 4], sentences=1)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["1", "4"] and 1 < max(sizes) <= 3
