"""A voice that hums, a speech server around it, and a client's side of the speech API."""

import asyncio
import re

import aiohttp
import numpy as np
import pytest

from offhook.core.errors import BackendError
from offhook.core.synthesizer import AudioDelta, Word
from offhook.core.transcriber import Transcription
from offhook.server.engine_loader import Engines

PCM = {"response_format": "pcm", "stream_audio": True}
CLIP = "data:audio/wav;base64,AAAA"


class Hum:
    """Hums 0.2 s for each word, but fails at "fail" and waits at "hang". It transcribes "hum"."""

    def __init__(self):
        self.said, self.options, self.open = [], [], 0
        self.transcribed = 0
        self.hanging, self.resume, self.closed = (asyncio.Event() for _ in range(3))

    async def stream(self, clauses, options):
        self.options.append(options)
        self.open += 1
        tone, index = 0.1 * np.cos(np.arange(3200, dtype=np.float32) / 8), 0
        try:
            async for clause in clauses:
                self.said.append(clause)
                found = list(re.finditer(r"\w+", clause))
                words = [Word(*w.span(), 0.2 * n, 0.2 * n + 0.2) for n, w in enumerate(found)]
                for word in found:
                    if word[0] == "fail":
                        raise BackendError("the voice broke")
                    if word[0] == "hang":
                        self.hanging.set()
                        await self.resume.wait()
                    yield AudioDelta(tone, 16_000, index, words, word is found[-1])
                    words = []
                index += 1
        finally:
            self.open -= 1
            self.closed.set()

    async def transcribe(self, audio, options, *, live=True, words=False):
        self.transcribed += 1
        return Transcription("hum", "en")

    async def settled(self):
        """Wait until it has spoken and is asked for no more."""
        count = 0
        while not count or count != len(self.said):
            count = len(self.said)
            await asyncio.sleep(0.3)


@pytest.fixture
def hum():
    return Hum()


@pytest.fixture
async def server(serve, hum, workers):
    engines = Engines(synthesizer=hum, transcriber=hum, workers=workers)
    return await serve(engines=engines, speech_only=True)


@pytest.fixture
async def session(server):
    async with aiohttp.ClientSession(server.url) as session:
        yield session


def speak(session, **fields):
    return session.post("/v1/audio/speech", json={"input": "Hello there"} | fields)


async def write(socket, *texts, done=True):
    for text in texts:
        await socket.send_json({"type": "input.text", "text": text})
    if done:
        await socket.send_json({"type": "input.done"})


async def until(socket, type="session.done"):
    """The messages up to one of a type. Binary ones become {"type": "bytes"}."""
    got = []
    while not got or got[-1]["type"] != type:
        message = await socket.receive(30)
        binary = message.type is aiohttp.WSMsgType.BINARY
        got.append({"type": "bytes", "data": message.data} if binary else message.json())
    return got


def of(messages, type, field):
    return [message[field] for message in messages if message["type"] == type]
