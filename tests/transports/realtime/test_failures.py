"""A Realtime caller hears of a failure, the client is told of it, and a drain spares the call."""

# ruff: noqa: F811

import asyncio

import numpy as np

from offhook.core.errors import BackendError
from offhook.core.languages import language
from offhook.testing import ScriptedChat, tool_call
from tests.support.realtime import PRICE, TEXT, connect, light  # noqa: F401
from tests.support.realtime_client import sound, words

APOLOGY = language("en").talk.apology


async def moody(call, said):
    if said == "Tea.":
        raise BackendError("out of tea")
    yield f"Heard {said}"


async def deaf(*_, **__):
    raise BackendError("out of order")


async def test_a_failed_reply_is_followed_by_the_apology(connect):
    client = await connect(moody)
    await client.append(sound("Tea.", 0.6))
    failed = await client.response()
    assert failed["status"] == "failed" and "out of tea" in str(failed["status_details"])
    assert words(await client.response()) == APOLOGY and client.audio
    await client.append(sound("Coffee.", 0.6))
    assert words(await client.response()) == "Heard Coffee."


async def test_a_client_may_put_its_own_response_in_the_apologys_place(connect):
    client = await connect(moody)
    await client.write("Tea.")
    assert (await client.respond())["status"] == "failed"
    await client.until("response.created")
    await client.write("Coffee.")
    assert (await client.respond())["status"] == "cancelled"
    assert words(await client.response()).endswith("Coffee.")


async def test_a_voice_that_is_down_gives_the_two_tones(connect):
    async def mute(*_):
        raise BackendError("hoarse")
        yield

    client = await connect()
    client.engines.synthesizer.stream = mute
    await client.append(sound("Tea.", 0.6))
    assert [(await client.response())["status"] for _ in range(2)] == ["failed", "failed"]
    halves = np.frombuffer(client.audio, "<i2")[:9600].reshape(2, -1)
    assert list(np.abs(np.fft.rfft(halves, 24_000)).argmax(axis=1)) == [620, 480]
    await client.update()
    assert len(client.seen("response.created")) == 2


async def test_lost_speech_is_a_failed_transcription_and_one_apology(connect):
    client = await connect(None, chat=ScriptedChat("One two three four five six seven. " * 9))
    await client.write("Hello")
    await client.send("response.create")
    await client.until("output_audio.delta")
    client.engines.transcriber.transcribe = deaf
    await client.append(sound("Tea.", 0.6))
    failed = await client.until("transcription.failed")
    assert failed["item_id"] == client.seen("speech_started")[0]["item_id"]
    assert "out of order" in failed["error"]["message"]
    assert words(await client.response()) == APOLOGY
    await client.update()
    assert len(client.seen("response.created")) == 2


async def test_in_manual_turns_the_apology_is_the_response_that_was_asked_for(connect):
    client = await connect()
    await client.listen(turn_detection=None)
    client.engines.transcriber.transcribe = deaf
    await client.append(sound("Tea.", 0.1))
    await client.send("input_audio_buffer.commit")
    response = await client.respond(metadata={"a": "b"})
    assert (words(response), response["metadata"]) == (APOLOGY, {"a": "b"})
    assert len(client.seen("committed")) == len(client.seen("transcription.failed")) == 1
    await client.write("Coffee.")
    assert words(await client.respond()) == "Heard Coffee."


async def test_a_fault_that_ends_the_call_is_an_error_event(connect):
    client = await connect()
    client.server.calls[client.call.id].fail(BackendError("on fire"))
    assert "on fire" in (await client.until("error"))["error"]["message"]
    assert (await client.socket.receive()).data == 1011


def hasten(client):
    limits = client.server.manager.limits
    limits.drain_idle = limits.drain_unused = 0.0
    return limits


async def expires(client):
    assert (await client.until("error"))["error"]["code"] == "session_expired"
    assert (await client.socket.receive()).extra == "expired"


async def test_a_drain_closes_an_unused_session_and_spares_a_pause(connect):
    talking = await connect()
    limits = talking.server.manager.limits
    limits.drain_unused = 0.0
    unused = await connect(talking.server)
    await talking.write("Hello")
    draining = asyncio.create_task(talking.server.drain())
    await expires(unused)
    assert words(await talking.respond()) == "Heard Hello"
    limits.drain_idle = 0.0
    await talking.append(sound(0.1))  # silence is no activity
    await expires(talking)
    await draining


async def test_a_drain_waits_for_speech_and_its_answer(connect):
    client = await connect()
    hasten(client)
    await client.listen(turn_detection=None)
    await client.append(sound("Tea."))
    await client.update()
    other = await connect(client.server)
    client.server.manager.draining.set()
    await expires(other)
    await client.listen(turn_detection={"type": "server_vad"})
    await client.append(sound(0.6))
    assert words(await client.response()) == "Heard Tea."
    await expires(client)


async def test_a_drain_waits_for_a_clients_tool(connect):
    client = await connect(None, chat=ScriptedChat(tool_call("price"), "Two."))
    limits = hasten(client)
    await client.update(tools=[PRICE], **TEXT)
    (call,) = (await client.respond())["output"]
    other = await connect(client.server)
    client.server.manager.draining.set()
    await expires(other)
    limits.drain_idle = 30.0
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "2"}
    await client.send("conversation.item.create", item=output)
    assert words(await client.respond()) == "Two."
    limits.drain_idle = 0.0
    await expires(client)


async def test_a_turn_that_is_never_committed_does_not_hold_a_drain(connect):
    """As when a push-to-talk client stops sending without a commit or a clear."""
    client = await connect()
    hasten(client).drain_open_turn = 0.0
    await client.listen(turn_detection=None)
    await client.append(sound("Tea."))
    await client.append(sound(1.0))
    await client.update()
    client.server.manager.draining.set()
    await expires(client)
