"""`--workers`: how many there are, and real engines that they share."""

import asyncio
import re
import signal
from contextlib import AsyncExitStack

import psutil
import pytest

from offhook.cluster import layout, shared_engines
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from tests.support.cluster import AGENT, AUTH, cluster, converse, needs_haproxy, until


@needs_haproxy
@pytest.mark.parametrize(
    ("given", "cores", "count"),
    [
        ({}, 4, 0),
        ({}, 16, 4),
        ({"max_calls": 1000}, 16, 16),
        ({"max_calls": 10}, 16, 0),
        ({"udp_ports": "40000-40001"}, 16, 0),
        ({"node": "a"}, 16, 0),
        ({"speech_only": True}, 16, 0),
        ({"workers": 1}, 16, 0),
        ({"workers": "auto"}, 2, 2),
        ({"workers": 6}, 2, 6),
    ],
)
def test_how_many(given, cores, count):
    assert layout.count(Settings(**{"workers": None} | given), cores) == count


def test_the_limits_are_for_all_workers_together():
    shares = layout.share(Settings(workers=3, max_calls=10, call_rate=30), {})
    assert [(each.max_calls, each.call_rate) for each in shares] == [(3, 10), (3, 10), (4, 10)]
    with pytest.raises(OffhookError, match="give only one"):
        layout.count(Settings(workers=2, nodes=2))


@needs_haproxy
async def test_workers_share_engines_that_outlast_a_crash_and_a_drain(tmp_path, http, say):
    def engines():
        return psutil.Process(int(re.findall(r"engines run as process (\d+)", server.log)[-1]))

    def has_torch(process):
        return any("libtorch" in each.path for each in process.memory_maps())

    question = await say("What time does the shop open?", 48_000)
    agent = AGENT + "\n    if said == 'Chat.':\n        yield await ask(call)\n" + CHAT
    flags = "--llm-model", "HuggingFaceTB/SmolLM2-135M-Instruct"
    async with cluster(tmp_path, None, *flags, agent=agent) as server, AsyncExitStack() as stack:
        one, other = (await server.call_each(stack)).values()
        for caller in (one, other):
            await caller.play(question)
            assert "open" in (await asyncio.wait_for(caller.next("reply"), 120))["text"]
        one.send({"type": "text", "text": "Chat."})
        assert "Paris" in (await asyncio.wait_for(one.next("reply"), 240))["text"]
        assert has_torch(engines()) and not has_torch(server.node("n1"))

        listed = await (await http.get(f"{server.url}/v1/calls", headers=AUTH)).json()
        assert len(listed["data"]) == 2
        body = {"input": "Hi.", "voice": "nobody"}
        refused = await http.post(f"{server.url}/v1/audio/speech", json=body, headers=AUTH)
        assert refused.status == 400 and "unknown voice" in await refused.text()

        engines().kill()
        await server.logs("the engines run as process", 2)
        server.process.send_signal(signal.SIGTERM)
        await server.logs("draining", 2)
        await converse(other)
        await stack.aclose()
        assert await server.process.wait() == 0


CHAT = """
async def ask(call):
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    return " " + "".join([text async for text in call.chat.stream(asked)])
"""


@needs_haproxy
async def test_an_engine_that_cannot_load_stops_the_command(tmp_path):
    async with cluster(tmp_path, None, "--voice", "missing.onnx") as server:
        assert await server.process.wait() == 1
        assert "cannot load missing.onnx" in server.log.splitlines()[-1]


@needs_haproxy
async def test_a_stuck_engines_process_is_replaced(tmp_path, caplog):
    def started():
        return re.findall(r"engines run as process (\d+)", caplog.text)

    caplog.set_level("INFO")
    with shared_engines.listen(tmp_path) as listener:
        keeping = asyncio.create_task(shared_engines.keep_running(Settings(), listener, 2))
        await until(started)
        (stuck := psutil.Process(int(started()[0]))).suspend()
        await until(lambda: len(started()) == 2)
        keeping.cancel()
        await asyncio.wait([keeping])
    assert "has been stuck" in caplog.text and not stuck.is_running()
