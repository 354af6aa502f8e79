"""What spares a call's first turn: an open connection, and phrases that are kept."""

import asyncio

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.core.synthesizer import ReusableClause, VoiceOptions
from offhook.engines.service import Service
from offhook.tts.clauses import ClauseVoice


async def test_a_quiet_service_is_reconnected_once_and_the_next_request_uses_that():
    seen = []

    async def answer(request):
        seen.append((request.path, request.transport.get_extra_info("peername")))
        return web.json_response({})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        service, before = Service("the service", str(server.make_url("/v1"))), asyncio.all_tasks()
        service.reconnect()
        service.reconnect()
        await asyncio.gather(*(asyncio.all_tasks() - before))
        async with service.post("chat/completions", json={}):
            service.reconnect()
        await service.aclose()
    paths, peers = zip(*seen, strict=True)
    assert paths == ("/v1/models", "/v1/chat/completions") and len(set(peers)) == 1


async def test_a_remote_voice_is_asked_for_a_fixed_phrase_once_in_each_voice():
    asked = []

    async def speak(text, options):
        asked.append(options.voice)
        yield np.full(8000, 0.1, np.float32), 8000

    async def clauses():
        yield "One moment."

    voice = ClauseVoice(speak, "the voice")
    for name, reusable in [("a", True), ("a", True), ("b", True), ("a", False)]:
        options = VoiceOptions(name, slack=lambda: 0.0, reusable=reusable)
        deltas = [delta async for delta in voice.stream(clauses(), options)]
        assert sum(len(delta.audio) for delta in deltas) == 8000
        assert sum(len(delta.words) for delta in deltas) == 2
    assert asked == ["a", "b", "a"]


async def test_audio_that_was_cut_short_is_not_kept():
    lengths = [100, 8000, 16_000]

    async def speak(text, options):
        yield np.full(lengths.pop(0), 0.1, np.float32), 8000

    async def clauses():
        yield ReusableClause("One moment.")

    voice = ClauseVoice(speak, "the voice")
    for length in (100, 8000, 8000):
        assert sum([len(d.audio) async for d in voice.stream(clauses(), VoiceOptions())]) == length
