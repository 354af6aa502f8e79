"""The WebSocket of the speech API, on a voice that hums."""

import asyncio
import base64
from contextlib import AsyncExitStack

import aiohttp
import pytest

from offhook.speech_api import limits
from tests.support.speech_api import PCM, of, until, write


@pytest.fixture
async def connect(server):
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession(server.url))

        async def connect(client=session, **config):
            socket = await stack.enter_async_context(client.ws_connect("/v1/audio/speech/stream"))
            if config:
                await socket.send_json({"type": "session.config", **config})
            return socket

        yield connect


async def test_sentences_are_spoken_as_they_end(connect):
    socket = await connect(speaker="default", instructions="Calm")
    await write(socket, "Dr. Lee paid 3.", "14 today. O", done=False)
    start, file, done = await until(socket, "audio.done")
    where = {"utterance_index": 0, "sentence_index": 0}
    assert start == where | {
        "type": "audio.start",
        "sentence_text": "Dr. Lee paid 3.14 today.",
        "format": "wav",
        "sample_rate": 16_000,
        "unused": ["instructions"],
    }
    assert file["data"].startswith(b"RIFF")
    assert done == where | {"type": "audio.done", "total_bytes": len(file["data"]), "error": False}
    await write(socket, "k")
    assert (await until(socket))[-1]["total_sentences"] == 2
    await write(socket)
    empty = {"type": "session.done", "utterance_index": 1, "total_sentences": 0}
    assert await until(socket) == [empty]
    await socket.send_json({"type": "session.close"})
    assert (await socket.receive()).type is aiohttp.WSMsgType.CLOSE


async def test_a_config_is_replaced_only_between_utterances(connect):
    socket = await connect(**PCM, split_granularity="clause")
    await write(socket, "Well, ", done=False)
    await socket.send_json({"type": "session.config"})
    early = await until(socket, "error")
    assert "input.done" in early[-1]["message"]
    await write(socket, "yes. No.")
    await socket.send_json({"type": "session.config", "split_granularity": "none"})
    await write(socket, "Well, yes. No.")
    first, second = early + await until(socket), await until(socket)
    assert of(first, "audio.start", "sentence_text") == ["Well,", "yes.", "No."]
    assert of(first, "audio.start", "sample_rate") == [24_000] * 3
    assert of(second, "audio.start", "sentence_text") == ["Well, yes. No."]
    assert of(second, "audio.start", "format") == ["wav"]


async def test_word_times_come_with_their_audio_and_only_once(connect):
    socket = await connect(**PCM, word_timestamps=True)
    await write(socket, "Pay $25 now")
    _, *chunks, last, done, _ = await until(socket)
    words = [word["word"] for chunk in chunks for word in chunk["timestamps"] or ()]
    assert (words, last["timestamps"]) == (["Pay", "$25", "now"], [])
    assert all(w["start_ms"] >= c["chunk_start_ms"] for c in chunks for w in c["timestamps"] or ())
    size = sum(len(base64.b64decode(chunk["audio_b64"])) for chunk in chunks)
    assert (done["total_bytes"], last["chunk_end_ms"], last["audio_b64"]) == (size, size // 48, "")

    await socket.send_json({"type": "session.config", "word_timestamps": True})
    await write(socket, "Hello")
    assert [message["type"] for message in await until(socket)] == ["error", "session.done"]


async def test_a_cancel_stops_the_voice_and_keeps_the_socket(connect, hum):
    socket = await connect(**PCM)
    await write(socket, "Now hang here. Never said.")
    await write(socket, "Nor this. Nor", done=False)
    await hum.hanging.wait()
    await socket.send_json({"type": "input.cancel"})
    await write(socket, "Again")
    first, second, third = [await until(socket) for _ in range(3)]
    assert first[-2]["cancelled"] and first[-1]["cancelled"] and second[0]["cancelled"]
    assert first[-2]["total_bytes"] == sum(map(len, of(first, "bytes", "data")))
    assert third[-1] == {"type": "session.done", "utterance_index": 2, "total_sentences": 1}
    assert (hum.said, hum.open) == (["Now hang here.", "Again"], 0)

    await socket.send_json({"type": "input.cancel"})
    assert of(await until(socket), "session.done", "cancelled") == [True]


async def test_a_failed_unit_does_not_stop_the_next(connect):
    socket = await connect(**PCM)
    await write(socket, "Now fail here. Go on. 🙂")
    messages = await until(socket)
    assert of(messages, "error", "action") == ["discard"]
    assert of(messages, "audio.done", "error")[:2] == [True, False]
    assert of(messages, "audio.done", "sentence_index")[:2] == [0, 1]


@pytest.mark.parametrize(
    "bad",
    [
        "{",
        "[]",
        '{"type": "dance"}',
        '{"type": "input.text", "text": 5}',
        '{"type": "session.config", "stream_audio": true}',
        '{"type": "session.config", "voice": "nobody"}',
        '{"type": "session.config", "ref_audio": "data:,"}',
        pytest.param('{"type": "input.text", "text": "%s"}' % ("a" * limits.MESSAGE), id="large"),
    ],
)
async def test_a_bad_message_is_fatal_only_before_a_config(connect, bad):
    early, late = await connect(), await connect(**PCM)
    for socket in (early, late):
        await socket.send_str(bad)
        assert (await socket.receive_json())["type"] == "error"
    assert (await early.receive()).type is aiohttp.WSMsgType.CLOSE
    await write(late, "Fine")
    assert of(await until(late), "audio.start", "format") == ["pcm"]


async def test_silent_clients_are_dropped_but_waiting_ones_are_not(connect, hum, limited):
    client = await limited(idle=0.3, config_wait=1.0)
    waiting = await connect(client, **PCM)
    await write(waiting, "Now hang")
    await hum.hanging.wait()
    for socket in (await connect(client), await connect(client, **PCM)):
        assert "timeout" in (await socket.receive_json())["message"]
        assert (await socket.receive()).type is aiohttp.WSMsgType.CLOSE
    hum.resume.set()
    assert of(await until(waiting), "audio.done", "error") == [False]


async def test_waiting_configs_and_whole_units_are_bounded(connect, hum, limited):
    client = await limited(configs=100_000, unit_bytes=100_000)
    large = {"type": "session.config", "extra_params": {"notes": "a" * 40_000}}
    socket = await connect(client, **large)
    await write(socket, "Now hang")
    for _ in range(2):
        await socket.send_json(large)
        await write(socket, "Yes")
    assert "configs may wait" in (await socket.receive_json())["message"]
    hum.resume.set()
    for _ in range(3):
        assert of(await until(socket), "audio.done", "error") == [False]
    await socket.send_json(large)
    await write(socket, "word " * 100)
    (complaint,) = of(await until(socket), "error", "message")
    assert "100,000 bytes" in complaint


async def test_a_client_that_does_not_read_holds_up_the_voice(connect, hum):
    socket = await connect(**PCM, sample_rate=96_000)
    await write(socket, "Some more words to say. " * 4000)
    await hum.settled()
    assert 1 < len(hum.said) < 1000
    for _ in range(2):
        await write(socket, "word " * 20_000, done=False)
    assert "may wait" in (await until(socket, "error"))[-1]["message"]
    await socket.send_json({"type": "input.cancel"})
    assert (await until(socket))[-1]["cancelled"]


async def test_a_drain_closes_idle_sockets_and_lets_speech_finish(server, connect, hum):
    idle, waiting, writing = [await connect(**PCM) for _ in range(3)]
    await write(writing, "First. And", done=False)
    await until(writing, "audio.done")
    await write(waiting, "Now hang")
    await hum.hanging.wait()
    draining = asyncio.create_task(server.drain())
    assert (await idle.receive()).data == aiohttp.WSCloseCode.GOING_AWAY
    assert not draining.done()
    hum.resume.set()
    await write(writing, " the rest.")
    for socket in (waiting, writing):
        assert of(await until(socket), "audio.done", "error") == [False]
        assert (await socket.receive()).data == aiohttp.WSCloseCode.GOING_AWAY
    await draining
