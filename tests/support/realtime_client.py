"""A Realtime client that checks each event against OpenAI's own types, and engines without models.

In this speech every word is a tone of its own pitch, so what is heard depends on the audio alone.
"""

import asyncio
import base64
import json
from typing import Annotated

import numpy as np
from openai.types.realtime import RealtimeServerEvent
from pydantic import Field, TypeAdapter

from offhook.core.transcriber import Transcription
from offhook.media.pcm import to_pcm16

WORDS = ["Tea.", "Coffee.", "Stop.", "and", ""]
EVENT = TypeAdapter(Annotated[RealtimeServerEvent, Field(discriminator="type")])


def validate(event):
    parsed = EVENT.validate_python(event, strict=True)
    assert not parsed.model_extra, event
    return event


def sound(*parts, rate=24_000):
    """Each part is one of `WORDS`, or seconds of silence."""
    time = np.arange(round(0.3 * rate)) / rate
    pieces = [
        0.3 * np.sin(2 * np.pi * 300 * (WORDS.index(part) + 1) * time)
        if isinstance(part, str)
        else np.zeros(round(part * rate))
        for part in parts
    ]
    return np.concatenate(pieces).astype(np.float32)


class Loudness:
    def feed(self, audio):
        return float(np.abs(audio).mean() > 0.05)


class PitchReader:
    def __init__(self):
        self.delay = 0.0

    async def transcribe(self, audio, options, words=False):
        self.options = options
        await asyncio.sleep(self.delay)
        frames = audio[: len(audio) // 320 * 320].reshape(-1, 320)
        loud = frames[np.abs(frames).mean(axis=1) > 0.17]
        pitches = np.rint(np.abs(np.fft.rfft(loud)).argmax(axis=1) / 6).astype(int)
        return Transcription(" ".join(WORDS[n - 1] for n in dict.fromkeys(pitches)).strip())


class Client:
    def __init__(self, socket):
        self.socket = socket
        self.events = []

    async def send(self, type, **fields):
        await self.socket.send_json({"type": type, **fields})

    async def until(self, type):
        """The next event of this type. An error that was not asked for fails the test."""
        while True:
            message = await self.socket.receive(timeout=30)
            self.events.append(event := validate(json.loads(message.data)))
            if event["type"].endswith(type):
                return event
            assert event["type"] != "error", event

    def seen(self, type):
        return [event for event in self.events if event["type"].endswith(type)]

    async def update(self, **session):
        await self.send("session.update", session={"type": "realtime", **session})
        return (await self.until("session.updated"))["session"]

    async def listen(self, **input):
        return await self.update(audio={"input": {"transcription": {"model": "any"}, **input}})

    async def append(self, audio):
        data = audio if isinstance(audio, bytes) else to_pcm16(audio)
        await self.send("input_audio_buffer.append", audio=base64.b64encode(data).decode())

    async def write(self, text, role="user", **fields):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        item = {"type": "message", "role": role, "content": content}
        await self.send("conversation.item.create", item=item, **fields)
        return (await self.until("conversation.item.done"))["item"]["id"]

    async def respond(self, **response):
        await self.send("response.create", response=response)
        return await self.response()

    async def response(self):
        return (await self.until("response.done"))["response"]

    async def refused(self, type, **fields):
        await self.send(type, event_id="mine", **fields)
        error = (await self.until("error"))["error"]
        assert error["event_id"] == "mine"
        return error

    @property
    def audio(self):
        return b"".join(base64.b64decode(e["delta"]) for e in self.seen("output_audio.delta"))


def words(response):
    (part,) = response["output"][0]["content"]
    return part.get("transcript") or part.get("text")
