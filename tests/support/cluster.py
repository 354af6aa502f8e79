"""`offhook serve --nodes` as real processes, with an agent that says back what it is told."""

import asyncio
import os
import re
import shutil
import signal
import sys
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from offhook.client.webrtc import Caller
from tests.support.light import light_engines

needs_haproxy = pytest.mark.skipif(
    sys.platform != "linux"
    or not shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"),
    reason="needs haproxy, on Linux",
)
KEY = "the-key-of-this-cluster-0123456789"
AUTH = {"Authorization": f"Bearer {KEY}"}
COMMAND = "import sys, offhook.commands.main; sys.exit(offhook.commands.main.main())"
AGENT = """
from offhook.server.load_gauge import LoadGauge

LoadGauge.shortage = None  # or a crowded machine would refuse calls, as it should

async def agent(call, said):
    yield said
"""


@pytest.fixture
async def speech_url(serve):
    return (await serve(None, light_engines(), speech_only=True)).url + "/v1"


async def until(condition, seconds=180):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.05)


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if process.is_running() and process.status() != "zombie" else []
    return found


def node_of(caller):
    return caller.location.split("_")[1]


async def converse(caller, text="Hello."):
    caller.send({"type": "text", "text": text})
    reply = await asyncio.wait_for(caller.next("reply"), 120)
    assert reply["text"] == text and any(packet.audible for packet in caller.packets)


class Cluster:
    def __init__(self, process, folder):
        self.process = process
        self.agent = folder / "agent.py"
        self._log = folder / "log"

    @property
    def log(self):
        return self._log.read_text()

    async def logs(self, text, times=1):
        await until(lambda: self.log.count(text) >= times)

    def children(self):
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def node(self, name):
        return psutil.Process(int(re.findall(rf"{name} is ready, as process (\d+)", self.log)[-1]))

    def haproxy(self):
        (found,) = (child for child in running(self.children()) if child.name() == "haproxy")
        return found

    async def call_each(self, stack, key=KEY, nodes=2):
        """A call on each node, by the node's name. `stack` hangs them up."""
        calls = {}
        for _ in range(50):
            caller = await stack.enter_async_context(Caller(self.url, key))
            if calls.setdefault(node_of(caller), caller) is not caller:
                await caller.__aexit__()
            if len(calls) == nodes:
                return dict(sorted(calls.items()))
        raise AssertionError(f"only {list(calls)} took calls")


@asynccontextmanager
async def cluster(folder, speech_url, *flags, agent=AGENT, key=KEY, before=""):
    """Two nodes, or with no `speech_url` two workers with real engines.

    If they do not start, `url` is None. Their parent first runs `before`.
    """
    remote = "--nodes", "2", "--tts-url", speech_url, "--stt-url", speech_url
    embedded = "--workers", "2", "--stt-model", "openai/whisper-tiny"
    (folder / "agent.py").write_text(agent)
    (folder / "secrets.py").write_text("1 / 0")  # a user's file must not hide Python's own
    with (folder / "log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", f"{before}\n{COMMAND}", "serve", "agent.py:agent"),
            *("--port", "0", "--greeting", "", "--api-key", key),
            *("--idle-prompt", "0", "--idle-hangup", "0"),
            *(remote if speech_url else embedded),
            *map(str, flags),
            cwd=folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
    started = Cluster(process, folder)
    try:
        line = (await process.stdout.readline()).decode()
        started.url = line.split()[-1] if line else None
        yield started
    finally:
        print(started.log)
        left = started.children()
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGINT)
        await process.communicate()
        assert not running(left)
