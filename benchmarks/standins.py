"""OpenAI-style services with fixed delays and no models, which note what they are asked."""

import asyncio
import io
import json
import re
import time
import wave
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Middleware

from benchmarks import replies
from benchmarks.material import Clip
from benchmarks.scoring import words_between
from offhook.client.caller import levels_of
from offhook.core.chat import Message
from offhook.media.pcm import fade_out, from_pcm16, to_pcm16

RECOGNISER = 0.15
FIRST_TOKEN = 0.3
NEXT_TOKEN = 0.02
VOICE = 0.1

_SPEECH_LEVEL = 0.01
_VOICE_RATE = 24_000
_HUM = 0.2 * np.sin(np.arange(_VOICE_RATE // 20, dtype=np.float32) * 2 * np.pi * 200 / _VOICE_RATE)


@dataclass
class Request:
    at: float
    messages: list[Message]
    open: bool = True


class StandIns:
    def __init__(self) -> None:
        self.reply = "Hello."
        """What the chat service answers, whatever it is asked."""
        self.requests: list[Request] = []
        self._answering = asyncio.Event()
        self._answering.set()
        self._text, self._began = "", 0.0
        self._crowd: Clip | None = None
        self._spoken = [0.0]  # seconds of speech in the clip up to each packet

    def expect(self, clip: Clip) -> None:
        """Tell the recogniser what the caller starts to say now."""
        self._text, self._began = clip.text, time.monotonic()
        self._spoken = (np.cumsum(levels_of(clip.samples) > _SPEECH_LEVEL) * 0.02).tolist()

    @contextmanager
    def crowded(self, clip: Clip) -> Iterator[None]:
        """Serve many calls: all say this clip, and each chat request gets a reply of its own."""
        self._crowd = clip
        try:
            yield
        finally:
            self._crowd = None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep new chat requests waiting, so that any sound must be of the reply before."""
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    @asynccontextmanager
    async def serve(self, *middlewares: Middleware, **options: Any) -> AsyncIterator[str]:
        """Yield the base URL. `options` go to aiohttp's runner."""
        app = web.Application(client_max_size=16 * 1024 * 1024, middlewares=middlewares)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        app.router.add_post("/v1/audio/speech", self._speak)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, **options)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        self.requests.append(noted := Request(time.monotonic(), (await request.json())["messages"]))
        ticket = len(self.requests)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(delta: dict[str, str], finish: str | None = None) -> None:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "standin"}
            await response.write(f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode())

        try:
            with suppress(ConnectionError):
                await self._answering.wait()
                first = max(noted.at + FIRST_TOKEN, time.monotonic())
                await response.prepare(request)
                reply = replies.one_of_many(ticket) if self._crowd else self.reply
                for n, token in enumerate(re.findall(r"\s*(?:\w+|\S)", reply)):
                    await _until(first + n * NEXT_TOKEN)
                    await send({"content": token})
                await asyncio.sleep(NEXT_TOKEN)  # the end of the text is a token too
                await send({}, "stop")
                await response.write_eof(b"data: [DONE]\n\n")
        finally:
            noted.open = False
        return response

    async def _transcribe(self, request: web.Request) -> web.Response:
        """The words that fit the upload: it ends about now, and holds so many seconds of speech."""
        asked = time.monotonic()
        if clip := self._crowd:
            await request.read()
            await _until(asked + RECOGNISER)
            return web.json_response({"text": clip.text})
        upload = (await request.post())["file"]
        assert isinstance(upload, web.FileField)
        with wave.open(io.BytesIO(upload.file.read())) as wav:
            samples, size = from_pcm16(wav.readframes(wav.getnframes())), wav.getframerate() // 50
        frames = samples[: len(samples) // size * size].reshape(-1, size)
        held = np.sum(frames.std(axis=1) > _SPEECH_LEVEL) * 0.02
        so_far = self._spoken[min(int((asked - self._began) / 0.02), len(self._spoken) - 1)]
        start = 0.0 if held > 0.8 * so_far else so_far - held
        whole = max(self._spoken[-1], 0.02)
        await _until(asked + RECOGNISER)
        return web.json_response({"text": words_between(self._text, start / whole, so_far / whole)})

    async def _speak(self, request: web.Request) -> web.Response:
        """A hum of 50 ms a character, all at once, as raw PCM."""
        asked = time.monotonic()
        text = (await request.json())["input"]
        hum = to_pcm16(fade_out(np.tile(_HUM, len(text)), _VOICE_RATE // 6))
        await _until(asked + VOICE)
        rate = {"X-Audio-Sample-Rate": str(_VOICE_RATE)}
        return web.Response(body=hum, content_type="audio/pcm", headers=rate)


async def _until(moment: float) -> None:
    await asyncio.sleep(moment - time.monotonic())
