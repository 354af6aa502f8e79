"""Which faults of a GPU last, and what becomes of a device that gives wrong audio."""

import pytest

from offhook.core import devices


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
