"""What a server waits for when it stops, and what it does once its GPU is ruined."""

import asyncio
from contextlib import suppress

import pytest

import offhook
from offhook.core import devices
from offhook.runtime import tasks
from tests.support.access import dial  # noqa: F401
from tests.support.light import parrot

# ruff: noqa: F811


@pytest.fixture
async def hooked(light, dial, tmp_path):
    """A server that is stopping, whose call's end hook ignores all but the event."""
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def on_end(call):
        begun.set()
        while not go_on.is_set():
            with suppress(asyncio.CancelledError):
                await go_on.wait()

    async def stopping():
        app = offhook.App(parrot, on_end=on_end)
        server = await light(app, record_dir=tmp_path, task_timeout=0.01)
        assert (await dial(server)).status == 201
        (session,) = server.calls.values()
        session.connect()  # which opens its record
        stop = asyncio.create_task(server.stop())
        await begun.wait()
        return server, stop, go_on

    yield stopping
    go_on.set()


async def test_a_stop_waits_for_the_end_hook_and_closes_the_record_after(hooked):
    server, stop, go_on = await hooked()
    await asyncio.wait([stop], timeout=1)  # a hundred times its patience with other tasks
    assert not stop.done() and server.manager.recorder.open
    go_on.set()
    await stop
    assert not server.manager.recorder.open


async def test_a_hook_that_ignores_its_deadline_does_not_hold_the_stop(hooked, monkeypatch):
    monkeypatch.setattr(tasks, "HOOK_DEADLINE", 0.05)
    server, stop, _ = await hooked()
    await stop
    assert not server.manager.recorder.open


async def test_a_stop_that_is_cancelled_still_closes_the_records(hooked):
    server, stop, _ = await hooked()
    stop.cancel()
    await asyncio.wait([stop])
    assert not server.manager.recorder.open


@pytest.mark.parametrize("speech_only", [False, True])
async def test_a_ruined_gpu_fails_both_checks_and_takes_no_work(
    light, http, dial, monkeypatch, speech_only
):
    monkeypatch.setattr(devices, "_cause", None)  # so that it is put back
    server = await light(speech_only=speech_only)
    devices.note_failure(RuntimeError("CUDA out of memory"))
    assert (await http.get(server.url + "/readyz")).ok
    devices.note_failure(RuntimeError("CUDA error: an illegal memory access was encountered"))
    for refused in (
        await http.get(server.url + "/readyz"),
        await http.get(server.url + "/healthz"),
        await http.post(server.url + "/v1/audio/speech", json={"input": "Hello."}),
        await dial(server),
    ):
        assert refused.status == 503 and "the GPU is unusable" in await refused.text()
