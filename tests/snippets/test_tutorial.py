"""The tutorial, followed from top to bottom with the real commands and the default models."""

import asyncio
import os
import re
import signal
import sys
from contextlib import AsyncExitStack

from offhook.client.webrtc import Caller
from tests.snippets.blocks import ADDRESS, ROOT, blocks, commands

PAGE = ROOT / "docs/tutorial.md"
INSTALLING = ("python3", "source", "pip")


class Reader:
    def __init__(self, folder, running):
        self.folder, self.running = folder, running
        self.urls, self.printed = {}, {}

    async def run(self, program, *words):
        if program == "cd":
            self.folder /= words[0]
            return
        name = words[0] if program == "offhook" else program
        words = [self.urls["serve"] if word == f"http://{ADDRESS}" else word for word in words]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", program, *words),
            cwd=self.folder,
            env=os.environ | {"OFFHOOK_PORT": "0", "PYTHONPATH": str(ROOT)},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        self.running.push_async_callback(stop, process)
        if name in ("serve", "view"):
            while not (url := re.search(rb"http://\S+", line := await process.stdout.readline())):
                assert line, f"offhook {name} ended"
            self.urls[name] = url[0].decode()
            return
        typed = re.findall(r"(?m)^you: (.*\n)", PAGE.read_text(encoding="utf-8"))
        self.printed[name] = (await process.communicate("".join(typed).encode()))[0].decode()
        assert process.returncode == 0, self.printed[name]


async def stop(process):
    if process.returncode is None:
        process.send_signal(signal.SIGINT)
        await process.communicate()


async def greeting(url):
    async with Caller(url) as caller:
        return (await caller.next("reply"))["text"]


async def test_the_tutorial(tmp_path, http):
    async with AsyncExitStack() as running:
        reader = Reader(tmp_path, running)
        for block in blocks(PAGE):
            if block.file:
                (reader.folder / block.file).write_text(block.text, encoding="utf-8")
            for words in commands(block) if block.language == "sh" else ():
                if words[0] not in INSTALLING and "=" not in words[0]:
                    await reader.run(*words)
        assert "Mill Street Books" in await greeting(reader.urls["serve"])
        assert (await http.get(reader.urls["view"])).status == 200
        await reader.run("pytest")  # the project's test still passes with the changed agent

    assert "tool: opening_hours(" in reader.printed["chat"]
    assert "passed" in reader.printed["pytest"]
    assert "friday" in reader.printed["call"].lower()
    assert list(reader.folder.glob("records/*/audio.wav"))
    assert list(reader.folder.glob("eval-results/*/report.html"))
