"""A client of the speech API vanishes: in a network namespace, every packet starts to be lost."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from offhook.core.settings import Settings
from offhook.http import keepalive
from offhook.server.engine_loader import Engines
from offhook.server.server import Server
from tests.support.speech_api import Hum

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
LOSE_ALL = "table ip t { chain c { type filter hook input priority 0; policy drop; }; }"


def test_a_vanished_client_is_dropped_and_one_that_does_not_read_is_not():
    if not all(shutil.which(name, path=PATH) for name in ("unshare", "ip", "nft")):
        pytest.skip("needs unshare, ip and nft")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace")
    command = ["unshare", "--net", sys.executable, "-m", "tests.speech_api.test_keepalive"]
    root, environment = Path(__file__).parents[2], os.environ | {"PATH": PATH}
    subprocess.run(command, cwd=root, env=environment, check=True, timeout=200)


class Endless(Hum):
    async def stream(self, clauses, options):
        async for delta in super().stream(clauses, options):
            yield delta
            await asyncio.sleep(0.1 if options.seed == 1 else 0)


async def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    keepalive.PERIOD, keepalive.UNANSWERED = 1, 2
    hum = Endless()
    server = Server(None, Settings(port=0, speech_only=True), Engines(hum, hum))
    await server.start()
    async with aiohttp.ClientSession(server.url) as session:

        def speak(text, **fields):
            return session.post("/v1/audio/speech", json={"input": text, "stream": True, **fields})

        long = "Some more words to say. " * 4000
        async with speak(long, sample_rate=96_000) as unread:
            await hum.settled()
            await asyncio.sleep(4)
            await unread.content.readexactly(20_000_000)  # more than the buffers held
        async with speak("Now hang"), speak(long, seed=1):  # a silent stream, and a flowing one
            subprocess.run(["nft", LOSE_ALL], check=True)
            await asyncio.wait_for(server.drain(), 100)
    await server.stop()


if __name__ == "__main__":
    asyncio.run(main())
