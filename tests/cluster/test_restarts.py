"""Restarts and stops of `--nodes`, as real processes: none may cost a call or an end hook."""

import asyncio
import signal
from contextlib import AsyncExitStack

from offhook.client.webrtc import Caller
from tests.support.cluster import (
    AGENT,
    KEY,
    cluster,
    converse,
    needs_haproxy,
    node_of,
    running,
    until,
)
from tests.support.cluster import speech_url as speech_url

ROOM_IF_TOLD = """
import os, offhook.cluster.memory
offhook.cluster.memory.holds_another = lambda pids: os.path.exists("room")
"""
NEW_CODE = AGENT.replace("yield said", "yield 'New code.'")
HOOKED = f"""{AGENT}
import asyncio, pathlib, offhook

async def on_end(call):
    pathlib.Path(f"began-{{call.id}}").touch()
    while not pathlib.Path(f"go-{{call.id}}").exists():
        await asyncio.sleep(0.05)
    pathlib.Path(f"ended-{{call.id}}").touch()

agent = offhook.App(agent, on_end=on_end)
"""


@needs_haproxy
async def test_long_calls_neither_end_nor_hold_back_new_code(tmp_path, speech_url):
    async with (
        cluster(tmp_path, speech_url, before=ROOM_IF_TOLD) as nodes,
        AsyncExitStack() as stack,
    ):
        long_calls = await nodes.call_each(stack)
        old = [nodes.node(name) for name in long_calls]
        nodes.agent.write_text(NEW_CODE)
        nodes.process.send_signal(signal.SIGHUP)
        await nodes.logs("waits for an old node to free memory")
        assert len(nodes.children()) == 4  # HAProxy, and one node more than usual
        (tmp_path / "room").touch()
        await nodes.logs("new calls now get the new code")
        await nodes.logs("draining", 2)
        new_calls = await nodes.call_each(stack)
        assert list(new_calls) == ["n3", "n4"]
        for caller in new_calls.values():
            caller.send({"type": "text", "text": "Hello."})
            assert (await caller.next("reply"))["text"] == "New code."
        assert "is complete" not in nodes.log
        for caller in long_calls.values():
            await converse(caller, "Still on the old code.")
            await caller.__aexit__()
        await nodes.logs("the rolling restart is complete")
        assert not running(old) and "ended: shutdown" not in nodes.log


@needs_haproxy
async def test_restarts_under_long_calls_stop_at_three_generations(tmp_path, speech_url):
    (tmp_path / "room").touch()
    async with (
        cluster(tmp_path, speech_url, "--nodes", 1, before=ROOM_IF_TOLD) as nodes,
        AsyncExitStack() as stack,
    ):
        calls = []
        for news, times in [("draining", 1), ("draining", 2), ("to free a name", 1)]:
            calls.append(await stack.enter_async_context(Caller(nodes.url, KEY)))
            nodes.process.send_signal(signal.SIGHUP)
            await nodes.logs(news, times)
        assert list(map(node_of, calls)) == ["n1", "n2", "n3"]
        await calls.pop(1).__aexit__()
        await nodes.logs("n2 is ready", 2)
        for caller in calls:
            await converse(caller)


@needs_haproxy
async def test_a_node_that_does_not_fit_is_tried_again_once_an_old_one_has_left(
    tmp_path, speech_url
):
    (tmp_path / "room").touch()
    crowded = f"""{AGENT}
import psutil
assert len(psutil.Process().parent().children()) <= 4, "CUDA out of memory"
"""
    async with (
        cluster(tmp_path, speech_url, agent=crowded, before=ROOM_IF_TOLD) as nodes,
        AsyncExitStack() as stack,
    ):
        calls = await nodes.call_each(stack)
        nodes.process.send_signal(signal.SIGHUP)
        await nodes.logs("trying again once an old node has left")
        await calls["n1"].__aexit__()
        await nodes.logs("new calls now get the new code")
        await converse(calls["n2"])


@needs_haproxy
async def test_sigterm_to_every_process_is_one_drain(tmp_path, speech_url, http):
    """As systemd sends it by default."""
    async with cluster(tmp_path, speech_url, "--nodes", 1) as nodes:
        async with Caller(nodes.url, KEY) as caller:
            nodes.process.terminate()
            await nodes.logs("draining")
            for child in nodes.children():
                child.terminate()
            await converse(caller)
            assert (await http.get(nodes.url + "/healthz")).status == 200
        assert await nodes.process.wait() == 0
        assert "ended: shutdown" not in nodes.log and "haproxy stopped" not in nodes.log


@needs_haproxy
async def test_end_hooks_are_waited_for_until_a_further_signal(tmp_path, speech_url):
    async with cluster(tmp_path, speech_url, agent=HOOKED) as nodes, AsyncExitStack() as stack:
        calls = (await nodes.call_each(stack)).values()
        done, cut = (caller.location.rpartition("/")[2] for caller in calls)
        children = nodes.children()
        nodes.process.send_signal(signal.SIGINT)
        await until(lambda: len(list(tmp_path.glob("began-*"))) == 2)
        nodes.node("n1").send_signal(signal.SIGINT)  # a repeat means nothing to a node
        await asyncio.sleep(4)  # longer than a forced exit takes
        (tmp_path / f"go-{done}").touch()
        await until((tmp_path / f"ended-{done}").exists)
        nodes.process.send_signal(signal.SIGINT)
        assert await nodes.process.wait() == 0 and not running(children)
        assert not (tmp_path / f"ended-{cut}").exists()


@needs_haproxy
async def test_a_stuck_node_is_replaced(tmp_path, speech_url):
    impatient = "import offhook.cluster.nodes; offhook.cluster.nodes.MISSED_BEATS = 8"
    async with cluster(tmp_path, speech_url, "--nodes", 1, before=impatient) as nodes:
        nodes.node("n1").suspend()
        await nodes.logs("n1 has been stuck")
        await nodes.logs("n1 is ready", 2)
        async with Caller(nodes.url, KEY) as caller:
            await converse(caller)


@needs_haproxy
async def test_a_node_whose_gpu_is_ruined_is_replaced(tmp_path, speech_url):
    fault = "devices.note_failure(RuntimeError('CUDA error: an illegal memory access'))"
    agent = AGENT.replace("yield said", f"from offhook.core import devices; {fault}; yield said")
    async with cluster(tmp_path, speech_url, "--nodes", 1, agent=agent) as nodes:
        async with Caller(nodes.url, KEY) as caller:
            await converse(caller)
            await nodes.logs("draining")
        await nodes.logs("n1 is down (status 1)")
        await nodes.logs("n1 is ready", 2)
