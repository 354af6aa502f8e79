import asyncio
import base64
from contextlib import AsyncExitStack, aclosing, suppress

import pytest
from aiohttp import web

from offhook.core.errors import BackendError
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.engines.service import Service
from offhook.media.pcm import to_pcm16
from offhook.server.engine_loader import Engines
from offhook.tts.remote.websocket import SpeechSocket
from tests.support.speech_api import hum, server  # noqa: F401
from tests.support.standin_speech import audio_of, clauses, pcm, seconds_of, spoken, wav


class Omni:
    """vLLM-Omni's WebSocket: it has no cancel, and reads nothing while it speaks.

    It splits units at "|". The texts "hang", "fail" and "drop" do that after their first audio.
    Its model runs at 48 kHz, though `audio.start` says 24. An `aligner` of None is a version that
    does not know `word_timestamps`.
    """

    def __init__(self, aligner):
        self.aligner = aligner
        self.configs, self.sockets, self.faults = [], [], []
        self.hanging, self.left = asyncio.Semaphore(0), asyncio.Semaphore(0)

    async def answer(self, request):
        if request.headers.get("Authorization", "Bearer k") != "Bearer k":
            raise web.HTTPForbidden
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            async for frame in socket:
                message = frame.json()
                if message["type"] == "session.config":
                    self.configs.append(config := message)
                elif message["type"] == "input.text":
                    text = message["text"]
                elif message["type"] != "input.done":
                    await socket.send_json({"type": "error", "message": "unknown type"})
                else:
                    for unit in text.split("|"):
                        await self.speak(socket, unit, config)
                    await socket.send_json({"type": "session.done"})
        finally:
            self.left.release()
        return socket

    async def speak(self, socket, unit, config):
        timed = config.get("word_timestamps") and self.aligner is not None
        if timed and not self.aligner:
            return await socket.send_json({"type": "error", "message": "needs --forced-aligner"})
        if self.faults:
            return await socket.send_json({"type": "error", "message": self.faults.pop()})
        if not config["stream_audio"]:
            await socket.send_json({"type": "audio.start", "format": config["response_format"]})
            whole = wav(pcm(), 48000) if config["response_format"] == "wav" else pcm()
            await socket.send_bytes(whole)
            return await socket.send_json({"type": "audio.done", "error": False})
        assert config["response_format"] == "pcm"
        await socket.send_json({"type": "audio.start", "format": "pcm", "sample_rate": 24000})
        for data in (pcm()[:333], pcm()[333:]):
            chunk = {"type": "audio.chunk", "sample_rate": 48000, "timestamps": None}
            audio = {"audio_b64": base64.b64encode(data).decode()}
            await (socket.send_json(chunk | audio) if timed else socket.send_bytes(data))
        if unit == "hang":
            self.hanging.release()
            await asyncio.Event().wait()
        for _ in range(500 if unit == "trickle" else 0):
            await asyncio.sleep(0.02)
            await socket.send_json(chunk | {"audio_b64": "AAAAAAAA"})
        if unit == "fail":
            await socket.send_json({"type": "error", "message": "out of memory"})
        if unit == "drop":
            await socket.close()
        if timed:
            times = [{"word": unit, "start_ms": 50, "end_ms": 200}]
            await socket.send_json(chunk | {"audio_b64": "", "timestamps": times})
        await socket.send_json({"type": "audio.done", "error": unit == "fail"})


@pytest.fixture
async def remote():
    async with AsyncExitStack() as stack:

        async def remote(aligner=False, path="/v1", **settings):
            omni, app = Omni(aligner), web.Application()
            app.router.add_get("/v1/audio/speech/stream", omni.answer)
            runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            url = f"ws://127.0.0.1:{runner.addresses[0][1]}{path}"
            engines = await stack.enter_async_context(aclosing(Engines()))
            return omni, await engines.load_voice(Settings(tts_url=url, **settings))

        yield remote


async def test_a_server_with_no_aligner_is_asked_for_times_once(remote):
    omni, voice = await remote(voice="ann", tts_key="k", tts_rate=44100)
    for _ in range(3):
        deltas = await spoken(voice, "Hello there.")
        assert to_pcm16(audio_of(deltas)) == pcm() and deltas[0].rate == 44100
        assert [word.end for delta in deltas for word in delta.words] == [5, 12]
    assert [config.get("word_timestamps") for config in omni.configs] == [True, None, None, None]
    assert omni.configs[-1]["voice"] == "ann" and len(omni.sockets) == 2


@pytest.mark.parametrize("aligner", [False, None])
async def test_one_wav_file_gives_the_rate_of_the_pcm_that_follows(remote, caplog, aligner):
    omni, voice = await remote(aligner)
    assert [seconds_of(await spoken(voice, "Hi.")) for _ in range(3)] == [0.25] * 3
    assert [config["response_format"] for config in omni.configs] == ["pcm", "wav", "pcm", "pcm"]
    assert seconds_of(await spoken(voice, "Hi.", voice="other", speed=2)) == 0.25
    assert "--tts-rate" not in caplog.text


async def test_an_offhook_that_converts_its_pcm_is_heard_at_that_rate(server):  # noqa: F811
    settings = Settings(tts_url=f"ws{server.url[4:]}/v1", tts_options={"word_timestamps": False})
    async with aclosing(Engines()) as engines:
        voice = await engines.load_voice(settings)
        first, second = [seconds_of(await spoken(voice, "Two words")) for _ in range(2)]
    assert first == second


async def test_another_error_leaves_word_times_on(remote):
    omni, voice = await remote(aligner=True)
    omni.faults.append("the engine is restarting")
    assert [seconds_of(await spoken(voice, "one")) for _ in range(2)] == [0.25] * 2
    assert omni.configs[-1]["word_timestamps"]


async def test_true_times_and_rate_over_several_units(remote):
    _, voice = await remote(aligner=True, path="/v1/audio/speech/stream")
    deltas = await spoken(voice, "one|two")
    assert to_pcm16(audio_of(deltas)) == pcm() * 2 and deltas[0].rate == 48000
    assert [word.at for delta in deltas for word in delta.words] == pytest.approx([0.05, 0.3])


async def test_closing_drops_the_sockets_of_this_clause_and_the_next(remote):
    omni, voice = await remote(aligner=True)
    async with aclosing(voice.stream(clauses("hang", "hang", "never"), VoiceOptions())) as deltas:
        await anext(deltas)
        for _ in range(2):
            await omni.hanging.acquire()
    for _ in range(2):
        await omni.left.acquire()
    assert len(omni.configs) == 2 and len(audio_of(await spoken(voice, "next"))) == 12000


class OneSocket(Service):
    opened = False

    async def websocket(self, route, max_message):
        if self.opened:
            raise ConnectionRefusedError
        self.opened = True
        return await super().websocket(route, max_message)


async def test_a_server_that_can_cancel_keeps_its_socket(server, hum):  # noqa: F811
    async with aclosing(SpeechSocket(OneSocket("it", f"{server.url}/v1"))) as voice:
        voice.cancel_wait, deltas = 30, []
        async with aclosing(voice.stream(clauses("Now hang"), VoiceOptions())) as cancelled:
            await anext(cancelled)
        await hum.closed.wait()
        async with asyncio.timeout(30):
            while not deltas:  # the socket is free once the server has answered the cancel
                await asyncio.sleep(0.01)
                with suppress(ConnectionRefusedError):
                    deltas = await spoken(voice, "Two words")
    assert [word.end for delta in deltas for word in delta.words] == [3, 9]
    assert len(audio_of(deltas)) / 24_000 == pytest.approx(0.4, abs=0.35)


async def test_a_socket_that_timed_out_is_replaced(remote):
    omni, voice = await remote(aligner=True)
    await spoken(voice, "one")
    await omni.sockets[0].send_json({"type": "error", "message": "idle timeout"})
    await omni.sockets[0].close()
    assert len(audio_of(await spoken(voice, "two"))) == 12000
    assert omni.configs[-1]["word_timestamps"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("hang", "stalled"), ("trickle", "stalled"), ("fail", "out of memory"), ("drop", "dropped")],
)
async def test_a_broken_clause_is_an_error_and_is_not_repeated(remote, text, message):
    omni, voice = await remote(aligner=True, stall_timeout=0.3)
    await spoken(voice, "one")
    with pytest.raises(BackendError, match=message):
        await spoken(voice, text)
    assert len(omni.configs) == 2 and len(audio_of(await spoken(voice, "next"))) == 12000


@pytest.mark.parametrize("text", ["[1]", "{}", "no", '{"type": "audio.chunk", "audio_b64": "!"}'])
async def test_a_message_that_is_not_of_the_protocol_is_an_error(remote, text):
    omni, voice = await remote(aligner=True)
    await spoken(voice, "one")
    await omni.sockets[0].send_str(text)
    with pytest.raises(BackendError, match="instead of audio"):
        await spoken(voice, "two")
    assert len(audio_of(await spoken(voice, "next"))) == 12000


async def test_a_wrong_key(remote):
    _, voice = await remote(tts_key="wrong")
    with pytest.raises(BackendError, match="answered 403"):
        await spoken(voice, "one")
