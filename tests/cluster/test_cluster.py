"""Two call nodes behind a real HAProxy, with speech from a real Ray Serve pool."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest

from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from tests.support.cluster import (
    AUTH,
    KEY,
    cluster,
    converse,
    needs_haproxy,
    node_of,
    running,
    until,
)

pytest.importorskip("ray.serve")
from tests.support.ray_pool import HEARD, ray_pool

pytestmark = needs_haproxy


@pytest.fixture(scope="module")
def pool():
    with ray_pool() as pool:
        yield pool


@pytest.fixture
async def nodes(tmp_path, pool):
    patient = [f"--{name}-timeout=300" for name in ("stall", "tts", "stt")]
    async with cluster(tmp_path, pool.url, *patient) as nodes:
        yield nodes


@pytest.fixture
async def stack(nodes):
    async with AsyncExitStack() as stack:
        yield stack


def errors(caller):
    return [event for event in caller.events if event["type"] == "error"]


async def test_a_rolling_restart_drops_no_call(nodes, stack, http):
    async def keep_arriving():
        while not done.is_set():
            async with Caller(nodes.url, KEY) as caller:
                await converse(caller)
                assert not (errors(caller) or caller.ended)
            served.append(node_of(caller))

    served, done = [], asyncio.Event()
    calls = await nodes.call_each(stack)
    old = [nodes.node(name) for name in calls]
    async with asyncio.TaskGroup() as arrivals:
        for _ in range(2):
            arrivals.create_task(keep_arriving())
        nodes.process.send_signal(signal.SIGHUP)
        for turn, (name, caller) in enumerate(calls.items(), 1):
            await nodes.logs("draining", turn)
            assert (await http.get(f"{nodes.url}/readyz?node={name}")).status == 503
            await converse(caller, "Still here.")
            url = nodes.url + caller.location
            assert (await http.post(url + "/say", data="Goodbye.", headers=AUTH)).status == 202
            assert (await caller.next("reply"))["text"] == "Goodbye."
            assert (await http.delete(url, headers=AUTH)).status == 204
            assert (await caller.next("hangup"))["reason"] == "api" and not errors(caller)
        await nodes.logs("the rolling restart is complete")
        before = len(served)
        await until(lambda: len(set(served[before:])) == 2)
        done.set()
    assert before and not running(old)
    assert "ended: shutdown" not in nodes.log and "ended: dropped" not in nodes.log


async def test_killing_a_node_loses_only_its_calls(nodes, stack, http):
    lost, kept = (await nodes.call_each(stack)).values()
    nodes.node("n1").kill()
    for _ in range(2):
        async with Caller(nodes.url, KEY) as caller:
            await converse(caller)
    await converse(kept)
    assert (await http.delete(nodes.url + lost.location, headers=AUTH)).status == 404
    await nodes.logs("n1 is ready", 2)
    await converse((await nodes.call_each(stack))["n1"])
    await converse(kept)
    assert not errors(kept)


async def test_killing_a_speech_replica_costs_at_most_one_reply(nodes, stack, pool, say):
    speech = await say("Good morning, everyone.", SAMPLE_RATE)
    hit, other = (await nodes.call_each(stack)).values()
    hit.send({"type": "text", "text": "Stall one two three four."})
    await hit.audible()
    (replica,) = pool.speaking()
    pool.kill(replica)
    await hit.next("error")
    await hit.next("reply")
    await converse(other)
    hit.send({"type": "text", "text": "Again."})
    await hit.next("reply", text="Again.")
    await other.play(speech)
    assert HEARD in (await other.next("reply"))["text"]
    assert len(errors(hit)) == 1 and not (errors(other) or hit.ended)
