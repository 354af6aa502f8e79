"""A service on loopback that answers with whatever bytes a test gives it."""

import json

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.core.synthesizer import VoiceOptions
from offhook.engines.service import Service
from offhook.tts.renderer import Renderer
from tests.support.fuzzing import damaged

ERROR = {"error": {"message": "no", "detail": [{"msg": "voice"}]}}


class Backend:
    status, headers, body, messages = 200, None, b"", ()

    async def handle(self, request):
        if request.method == "POST":
            await request.read()
            return web.Response(status=self.status, headers=self.headers, body=self.body)
        await (socket := web.WebSocketResponse()).prepare(request)
        for _ in ("session.config", "input.text", "input.done"):
            await socket.receive()
        for message in self.messages:
            await socket.send_str(message.decode(errors="replace"))
        await socket.close()
        return socket

    def answer(self, chance, kind, body):
        self.status, self.headers, self.body = 200, {"Content-Type": kind}, body
        if chance.random() < 0.1:
            self.status, self.body = chance.choice([200, 400, 500]), damaged(chance, ERROR)
        return self.status, self.body


@pytest.fixture
async def backend():
    backend, app = Backend(), web.Application()
    app.router.add_route("*", "/{path:.*}", backend.handle)
    async with TestServer(app) as server:
        backend.url = str(server.make_url("/v1"))
        backend.service = Service("the service", backend.url, first_byte=60, stall=60)
        yield backend
        await backend.service.aclose()


async def speak(voice):
    async def clauses():
        yield "Hi you"

    renderer = Renderer(8_000)
    async for delta in voice.stream(clauses(), VoiceOptions()):
        assert np.isfinite(renderer.feed(delta.audio, delta.rate, 0)).all()
        json.dumps([vars(word) for word in delta.words], allow_nan=False)
