"""A scripted stand-in for the speech and transcription routes, on loopback.

Scripts are those of `standin_chat`. The body is `audio/pcm`, unless made by `typed`.
"""

import asyncio
import struct

import numpy as np
from aiohttp import web

from offhook.core.synthesizer import VoiceOptions
from offhook.media.pcm import to_pcm16
from tests.standin_chat import DROP, Request, StandinChat


def tone(seconds=0.5, rate=24000, pitch=440):
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype("f4")


def pcm(seconds=0.5, rate=24000):
    return to_pcm16(tone(seconds, rate))


def wav(data, rate=22050, channels=1, tag=1, bits=16, length=None, before=b"", extensible=False):
    step = channels * bits // 8
    form = struct.pack("<HIIHH", channels, rate, rate * step, step, bits)
    more = struct.pack("<HHIH14x", 22, bits, 0, tag) if extensible else b""
    form = struct.pack("<H", 0xFFFE if extensible else tag) + form + more
    size = struct.pack("<I", len(data) if length is None else length)
    head = b"WAVEfmt " + struct.pack("<I", len(form)) + form + before + b"data" + size
    return b"RIFF" + size + head + data


def typed(kind, *steps, **headers):
    return [({"Content-Type": kind, **headers},), *steps]


async def clauses(*texts):
    for text in texts:
        yield text


async def spoken(voice, /, *texts, **options):
    return [delta async for delta in voice.stream(clauses(*texts), VoiceOptions(**options))]


def audio_of(deltas):
    return np.concatenate([delta.audio for delta in deltas])


class StandinSpeech(StandinChat):
    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/v1/audio/{route:speech|transcriptions}", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def until(self, count):
        while len(self.requests) < count:
            self.asked.clear()
            await self.asked.wait()

    async def _answer(self, http):
        if http.content_type == "application/json":
            body = await http.json()
        else:
            body = dict(await http.post())
            body["filename"], body["file"] = body["file"].filename, body["file"].file.read()
        request = Request(body, dict(http.headers), http.transport.get_extra_info("peername")[1])
        script = self.scripts[min(len(self.requests), len(self.scripts) - 1)]
        self.requests.append(request)
        self.asked.set()
        script = script(body) if callable(script) else script
        if isinstance(script, web.StreamResponse):
            return script
        response = web.StreamResponse(headers={"Content-Type": "audio/pcm"})
        try:
            for step in script:
                if step is DROP:
                    http.transport.close()
                    break
                if isinstance(step, tuple):
                    response.headers.update(step[0])
                    continue
                await response.prepare(http)
                await self._play(step, response)
        except (ConnectionError, asyncio.CancelledError):
            request.closed.set()
        return response
