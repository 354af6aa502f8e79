"""Which faults of a GPU last, and what becomes of a device that gives wrong audio."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch

from offhook.core import devices
from offhook.core.errors import OffhookError
from offhook.core.workers import Workers
from offhook.tts.piper.fixed import Buckets, FixedVits
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.voices import DEFAULT, Place, load_voice, places


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("CUDA error: an illegal memory access was encountered", "illegal memory access"),
        ("CUDA error: device-side assert triggered", "device-side assert"),
        ("CUDA failed with error unspecified launch failure", "unspecified launch failure"),
        ("CUDA error: uncorrectable ECC error encountered", "uncorrectable ECC error"),
        ("CUDA out of memory. Tried to allocate 20.00 MiB", None),
        ("the caller said: illegal instruction", None),
    ],
)
def test_only_some_faults_last(message, fault):
    assert devices.fatal_fault(RuntimeError(message)) == fault


async def test_a_job_that_ruins_the_context_is_remembered(workers, monkeypatch):
    def job():
        raise RuntimeError("CUDA error: misaligned address")

    monkeypatch.setattr(devices, "_cause", None)
    with pytest.raises(RuntimeError):
        await workers.run(job)
    assert "misaligned address" in devices.ruined()


def test_a_gpu_that_fails_is_left_for_the_cpu_unless_it_was_asked_for(caplog):
    def load(device):
        if device != "cpu":
            raise OffhookError(f"{device} gives NaNs")
        return device

    assert devices.first_working(load, devices.to_try("auto", has_gpu=True)) == "cpu"
    assert "cuda gives NaNs; using the CPU" in caplog.text
    with pytest.raises(OffhookError, match="cuda:1 gives NaNs"):
        devices.first_working(load, devices.to_try("cuda:1", has_gpu=True))
    assert devices.first_working(str, devices.to_try("auto", has_gpu=True)) == "cuda"
    assert devices.to_try("auto", has_gpu=False) == ["cpu"]


class Faulty(FixedVits):
    """The GPU's model, on the CPU, with a fault in its windows."""

    def __init__(self, weights, fault):
        super().__init__(weights, torch.device("cpu"), buckets=Buckets(rows=(1, 2), ids=(256,)))
        self.fault = fault

    def render(self, windows):
        return [self.fault(audio, row) for row, audio in enumerate(super().render(windows))]


def gpu_then_cpu(workers, fault):
    gpu = Place("cuda", partial(Faulty, fault=fault), Scheduler(workers))
    return [gpu, *places("cpu", workers)]


def out_of_memory(audio, row):
    raise RuntimeError("CUDA out of memory")


def test_a_device_that_agrees_with_the_cpu_is_used(workers):
    assert isinstance(load_voice(DEFAULT, gpu_then_cpu(workers, lambda a, _: a)).model, Faulty)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda audio, row: audio * np.nan, "holds NaNs"),
        (lambda audio, row: audio[::-1] if row else audio, "matches the CPU's to only"),
        (out_of_memory, "out of memory"),
    ],
)
def test_auto_falls_back_to_the_cpu_and_says_why(workers, caplog, fault, cause):
    assert not isinstance(load_voice(DEFAULT, gpu_then_cpu(workers, fault)).model, Faulty)
    assert cause in caplog.text and "using the CPU" in caplog.text


def test_a_device_that_was_named_is_an_error(workers):
    with pytest.raises(OffhookError, match="on cuda: its audio holds NaNs"):
        load_voice(DEFAULT, gpu_then_cpu(workers, lambda audio, _: audio * np.nan)[:1])


def test_the_thread_that_feeds_a_gpu_counts_as_load():
    with closing(Workers(2)) as workers, closing(Scheduler(workers, batching=True)):
        assert workers.live_load == 0
        [feeder] = workers.beside
        feeder.submit(lambda: sum(range(100_000)), slack=0.1).result()
        assert workers.live_load > 0
