"""Pipecat and LiveKit Agents, unchanged, as clients. `make frameworks` installs them."""

import asyncio
import base64
import json
import os
from pathlib import Path

import pytest
from aiohttp import web

from offhook.core.errors import BackendError
from offhook.core.languages import language
from offhook.media.pcm import to_pcm16
from offhook.server.engine_loader import Engines
from offhook.testing.speech import ToneVoice
from tests.support.realtime_client import Loudness, PitchReader, sound
from tests.support.standin_chat import StandinChat, calls, says

BOTS = Path(__file__).parents[2] / "frameworks"
PYTHON = Path(__file__).parents[3] / ".venv/frameworks/bin/python"
APOLOGY = language("en").talk.apology
MENU = "Tea costs two. " + "It comes in a pot with milk and sugar. " * 8
LONG_ID = "chatcmpl-tool-" + "0123456789abcdef" * 2  # as vLLM makes them

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="needs `make frameworks`")
both = pytest.mark.parametrize("framework", ["pipecat", "livekit"])


def waiter(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return says(MENU, *["More. "] * 100, gap=1.0)  # so it is cut off before its usage comes
    if last["content"].endswith("Tea."):
        return calls("price", '{"drink": "tea"}', LONG_ID)
    if last["content"].endswith("Coffee."):
        return says("No coffee.")
    return says("Stopped." if last["content"].endswith("Stop.") else "Welcome.")


class Bot:
    def __init__(self, process):
        self.process = process
        self.reports = []

    def seen(self, kind):
        return [value for each, value in self.reports if each == kind]

    async def next(self, kind):
        while True:
            line = await asyncio.wait_for(self.process.stdout.readline(), 40)
            assert line, f"the bot has ended, after {self.seen('error')}"
            self.reports.append(report := json.loads(line))
            if report[0] == kind:
                return report[1]

    async def play(self, seconds):
        while seconds > 0:
            seconds -= await self.next("played")

    def speak(self, word):
        self.process.stdin.write(base64.b64encode(to_pcm16(sound(word))) + b"\n")

    async def answer(self, word):
        """What it says to this, which must also have been played."""
        self.speak(word)
        await self.play(0.1)
        return await self.next("said")

    async def hang_up(self):
        """Returns the caller's turns, as the framework has kept them."""
        self.process.stdin.close()
        return await self.next("user")


@pytest.fixture
async def chat():
    async with StandinChat(waiter) as chat:
        yield chat


@pytest.fixture
async def bot(framework, serve, chat):
    engines = Engines(synthesizer=ToneVoice(), transcriber=PitchReader())
    server = await serve(None, engines, llm_url=chat.url)
    server.manager.detector = Loudness
    process = await asyncio.create_subprocess_exec(
        *(PYTHON, BOTS / f"{framework}_bot.py", server.url),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={"PATH": os.environ["PATH"]},  # no key, proxy or collector of the developer's
    )
    try:
        bot = Bot(process)
        bot.server = server
        assert await bot.next("said") == "Welcome."
        yield bot
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@both
async def test_three_turns_with_a_tool_and_a_barge_in(bot, chat):
    bot.speak("Tea.")
    await bot.play(1.5)
    bot.speak("Stop.")
    assert MENU.startswith(await bot.next("said"))
    assert await bot.next("said") == "Stopped."
    assert await bot.answer("Coffee.") == "No coffee."
    assert await bot.hang_up() == ["Tea.", "Stop.", "Coffee."]
    assert not bot.seen("error")
    assert len(bot.seen("tokens")) >= 4 and all(bot.seen("tokens"))

    messages = chat.requests[-1].body["messages"]
    assert messages[0] == {"role": "system", "content": "Sell drinks."}
    asked, call, result, cut, *rest = messages[-7:]
    assert asked["content"] == "Tea." and call["tool_calls"][0]["function"]["name"] == "price"
    assert "tea costs 2" in result["content"]
    assert MENU.startswith(cut["content"]) and len("Tea costs") < len(cut["content"]) < 150
    assert [each["content"] for each in rest] == ["Stop.", "Stopped.", "Coffee."]


@both
async def test_failures_are_apologised_for_and_the_call_goes_on(bot, chat, monkeypatch):
    async def deaf(*_, **__):
        raise BackendError("out of order")

    chat.scripts = [lambda _: web.json_response({"error": {"message": "no key"}}, status=401)]
    assert await bot.answer("Tea.") == APOLOGY
    assert bot.seen("error")
    chat.scripts = [waiter]
    with monkeypatch.context() as broken:
        broken.setattr(bot.server.manager.engines.transcriber, "transcribe", deaf)
        assert await bot.answer("Tea.") == APOLOGY
    assert await bot.answer("Coffee.") == "No coffee."


@pytest.mark.parametrize("framework", ["livekit"])
async def test_livekit_carries_on_after_a_drain_closes_its_session(bot, chat, monkeypatch):
    chat.scripts = [
        lambda body: says("Two.") if body["messages"][-1]["role"] == "tool" else waiter(body)
    ]
    assert await bot.answer("Tea.") == "Two."
    manager = bot.server.manager
    (session,) = manager.calls.values()
    manager.limits.drain_idle = 0.5
    manager.draining.set()
    await session.ended.wait()
    manager.draining.clear()  # as if it were the next node
    assert await bot.answer("Coffee.") == "No coffee."
    said = [each["content"] for each in chat.requests[-1].body["messages"]]
    assert said[0] == "Sell drinks."
    assert said[-6:] == ["Welcome.", "Tea.", None, "tea costs 2", "Two.", "Coffee."]
