"""A scripted stand-in for the speech and transcription routes, on loopback.

Scripts are those of `standin_chat`. The body is `audio/pcm`, unless made by `typed`.
"""

import struct

import numpy as np
from aiohttp import web

from offhook.core.synthesizer import VoiceOptions
from offhook.media.pcm import to_pcm16
from tests.support.standin_chat import StandinChat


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


def refusal(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


def native(rate, channels=1, refuses=lambda body: False):
    """A script for half a second of a model's own audio. Like vLLM-Omni, it labels no pcm."""
    data = to_pcm16(np.repeat(tone(0.5, rate), channels))

    def script(body):
        if refuses(body):
            return refusal("Bad request")
        if body["response_format"] == "pcm":
            return [data]
        length = 0xFFFFFFFF if "stream_format" in body else None
        return typed("audio/wav", wav(data, rate, channels, length=length))

    return script


def seconds_of(deltas):
    return round(sum(len(delta.audio) / delta.rate for delta in deltas), 3)


async def clauses(*texts):
    for text in texts:
        yield text


async def spoken(voice, /, *texts, **options):
    return [delta async for delta in voice.stream(clauses(*texts), VoiceOptions(**options))]


def audio_of(deltas):
    return np.concatenate([delta.audio for delta in deltas])


class StandinSpeech(StandinChat):
    paths = ("/v1/audio/speech", "/v1/audio/transcriptions")
    content_type = "audio/pcm"

    async def until(self, count):
        while len(self.requests) < count:
            self.asked.clear()
            await self.asked.wait()

    async def _body(self, http):
        if http.content_type == "application/json":
            return await http.json()
        body = dict(await http.post())
        return body | {"filename": body["file"].filename, "file": body["file"].file.read()}
