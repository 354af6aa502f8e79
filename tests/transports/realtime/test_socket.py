"""The Realtime protocol over a WebSocket, event by event, with no models."""

import asyncio
import base64
import itertools
import logging
import time

import aiohttp
import numpy as np
import pytest

import offhook
from offhook.media.codecs import Decoder, Encoder
from offhook.testing import ScriptedChat, tool_call
from offhook.transports.realtime import translator
from tests.support.realtime import PRICE, TEXT, connect, contents, light, parrot  # noqa: F401
from tests.support.realtime_client import sound, words
from tests.support.standin_chat import HANG, StandinChat, calls, delta, says

# ruff: noqa: F811

LONG = "One two three four five six seven eight nine ten eleven twelve " * 4 + "end."


async def talker(call, said):
    yield "Stopped." if "Stop" in said else LONG


async def test_a_spoken_turn_has_openais_events_in_order(connect):
    client = await connect()
    assert client.session["model"] == "m"
    await client.listen()
    await client.append(sound(1.0, "Tea.", 0.6))
    response = await client.response()
    assert (response["status"], words(response)) == ("completed", "Heard Tea.")
    types = [event["type"] for event in client.events[2:]]
    assert [name for name in types if not name.startswith("response.output_audio")] == [
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        "conversation.item.input_audio_transcription.delta",
        "conversation.item.input_audio_transcription.completed",
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    started, stopped, committed = client.events[2:5]
    assert started["item_id"] == stopped["item_id"] == committed["item_id"]
    assert client.events[5]["item"]["content"] == [{"type": "input_audio", "transcript": None}]
    assert (started["audio_start_ms"], stopped["audio_end_ms"]) == (700, 1800)
    assert "".join(e["delta"] for e in client.seen("audio_transcript.delta")) == "Heard Tea."
    assert len(client.audio) / 48_000 == pytest.approx(0.5, abs=0.05)
    await client.send("conversation.item.retrieve", item_id=committed["item_id"])
    assert (await client.until("retrieved"))["item"]["content"][0]["transcript"] == "Tea."


@pytest.mark.parametrize(
    ("vad", "turns"),
    [
        ({"type": "server_vad"}, ["Tea. Coffee.", "Stop. and", "Tea."]),
        (
            {"type": "server_vad", "silence_duration_ms": 200},
            ["Tea.", "Coffee.", "Stop. and", "Tea."],
        ),
        ({"type": "semantic_vad", "eagerness": "high"}, ["Tea. Coffee.", "Stop. and Tea."]),
        ({"type": "semantic_vad", "eagerness": "low"}, ["Tea. Coffee. Stop. and"]),
    ],
)
@pytest.mark.parametrize(("piece", "delay"), [(10**9, 0.0), (10**9, 0.1), (1001, 0.1)])
async def test_turns_end_by_the_audio_at_any_pace(connect, vad, turns, piece, delay):
    client = await connect()
    client.engines.transcriber.delay = delay
    await client.listen(turn_detection=vad)
    audio = sound("Tea.", 0.3, "Coffee.", 0.7, "Stop.", "and", 1.0, "Tea.", 5.0)
    data = (audio * 32767).astype("<i2").tobytes()
    for start in range(0, len(data), piece):
        await client.append(data[start : start + piece])
    await client.update()
    assert [e["transcript"] for e in client.seen("transcription.completed")] == turns


async def test_a_recogniser_slower_than_the_mute_timer_does_not_move_a_turns_end(connect):
    client = await connect()
    client.engines.transcriber.delay = 0.8
    await client.listen(turn_detection={"type": "semantic_vad"})
    for frame in np.split(sound("Tea.", "and", 2.3, "Coffee.", 0.6), 190):
        await client.append(frame)
    assert (await client.until("transcription.completed"))["transcript"] == "Tea. and Coffee."


async def test_a_turn_ends_when_the_audio_just_stops_unless_it_is_manual(connect):
    auto, manual = await connect(), await connect()
    await manual.listen(turn_detection=None)
    await manual.append(sound("Tea."))
    await auto.append(sound("Tea."))
    assert words(await auto.response()) == "Heard Tea."
    await manual.append(sound(3.0, "Coffee."))
    await manual.send("input_audio_buffer.commit")
    assert words(await manual.respond()) == "Heard Tea. Coffee."
    assert not manual.seen("speech_started") and len(manual.seen("committed")) == 1


async def test_cleared_audio_is_not_heard_and_silence_can_be_committed(connect):
    client = await connect()
    await client.listen(turn_detection=None)
    await client.append(sound("Stop.", 0.02))
    await client.send("input_audio_buffer.clear")
    assert "empty" in (await client.refused("input_audio_buffer.commit"))["code"]
    for audio, heard in [(sound("Tea."), "Tea."), (sound(0.5), "")]:
        await client.append(audio)
        await client.send("input_audio_buffer.commit")
        assert (await client.until("transcription.completed"))["transcript"] == heard
    assert contents(client.call.history) == ["Tea."] and not client.seen("response.created")


async def test_the_reply_is_begun_early_and_begun_again_if_the_session_changes(connect):
    async with StandinChat(says("Yes.")) as chat:
        client = await connect(None, llm_url=chat.url)
        await client.append(sound("Tea.", 0.2, rate=24_000))
        await chat.asked.wait()
        await client.update(instructions="Be brief.")
        assert not client.seen("response.created")
        await client.append(sound(0.4))
        response = await client.response()
    assert contents(chat.requests[-1].body["messages"]) == ["Be brief.", "Tea."]
    assert response["usage"]["output_tokens"] >= 1


async def test_speech_cancels_the_response_and_truncation_cuts_at_the_word(connect):
    client = await connect(talker)
    await client.append(sound("Tea.", 0.6))
    while len(client.audio) < 1.2 * 48_000:
        item = (await client.until("output_audio.delta"))["item_id"]
    await client.append(sound("Stop."))
    await client.until("speech_started")
    cut = await client.response()
    assert cut["status_details"] == {"type": "cancelled", "reason": "turn_detected"}
    await client.append(sound(0.6))
    assert words(await client.response()) == "Stopped."
    for ms, heard in [(1150, ["One two three four five"]), (600, ["One two"]), (50, [])]:
        await client.send(
            "conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=ms
        )
        await client.until("truncated")
        assert contents(client.call.history) == ["Tea.", *heard, "Stop.", "Stopped."]


async def test_a_finished_response_can_be_truncated_but_not_past_its_end(connect):
    client = await connect()
    asked = await client.write("you well")
    item = (await client.respond())["output"][0]["id"]
    cut = {"item_id": item, "content_index": 0, "audio_end_ms": 400}
    for bad in ({"audio_end_ms": 5000}, {"item_id": asked}, {"content_index": 1}):
        assert (await client.refused("conversation.item.truncate", **cut | bad))["param"] in bad
    await client.send("conversation.item.truncate", **cut)
    await client.send("conversation.item.retrieve", item_id=item)
    assert (await client.until("retrieved"))["item"]["content"][0]["transcript"] == "Heard you"
    await client.send("conversation.item.truncate", **cut | {"audio_end_ms": 700})
    await client.until("truncated")
    assert contents(client.call.history) == ["you well", "Heard you"]


async def test_a_cough_does_not_cost_the_answer(connect):
    client = await connect(None, chat=ScriptedChat(LONG, "Again."))
    await client.write("Hello")
    await client.send("response.create")
    await client.until("output_audio.delta")
    await client.append(sound("", 0.6))
    assert (await client.response())["status"] == "cancelled"
    assert words(await client.response()) == "Again." and not client.seen("committed")


async def test_turns_that_neither_interrupt_nor_respond(connect):
    client = await connect(talker)
    vad = {"type": "server_vad", "interrupt_response": False}
    await client.listen(turn_detection=vad | {"create_response": False})
    await client.append(sound("Tea.", 0.6))
    await client.until("committed")
    await client.listen(turn_detection=vad | {"create_response": True})
    assert not client.seen("response.created")
    await client.send("response.create", response={"metadata": {"a": "b"}})
    await client.append(sound("Stop.", 0.6))
    await client.until("committed")
    assert "active_response" in (await client.refused("response.create"))["code"]
    await client.send("response.cancel")
    first = await client.response()
    assert (first["status_details"]["reason"], first["metadata"]) == (
        "client_cancelled",
        {"a": "b"},
    )
    second = await client.response()
    assert (words(second), second["metadata"]) == ("Stopped.", None)
    error = await client.refused("response.cancel")
    assert error["code"] == "response_cancel_not_active"
    assert error["message"] == "Cancellation failed: no active response found"


async def test_an_uninterruptible_reply_holds_speech_started_back(connect):
    async def agent(call, said):
        call.uninterruptible()
        yield "Terms do apply."

    client = await connect(agent)
    await client.send("response.create")
    await client.until("output_audio.delta")
    await client.append(sound("Stop.", 0.6))
    assert (await client.response())["status"] == "completed" and not client.seen("speech_started")
    await client.until("committed")


async def test_the_client_runs_its_tools(connect):
    async with StandinChat(calls("price", '{"of": "tea"}'), says("Two.")) as chat:
        client = await connect(None, llm_url=chat.url)
        await client.update(instructions="Sell.", tools=[PRICE], **TEXT)
        await client.write("How much?")
        (asked,) = (await client.respond())["output"]
        assert (asked["name"], asked["arguments"]) == ("price", '{"of": "tea"}')
        await client.write("Well?")
        output = {"type": "function_call_output", "call_id": asked["call_id"], "output": "2"}
        await client.send("conversation.item.create", item=output)
        for again in (output, output | {"call_id": "other"}):
            error = await client.refused("conversation.item.create", item=again)
            assert error["param"] == "item.call_id"
        assert words(await client.respond(tool_choice="none", instructions="Once.")) == "Two."
        await client.respond()
    first, second, third = (request.body for request in chat.requests)
    assert first["tools"][0]["function"]["name"] == "price" and "tools" not in second
    assert contents(second["messages"]) == ["Once.", "How much?", None, "2", "...", "Well?"]
    assert third["messages"][0]["content"] == "Sell." and third["tools"] == first["tools"]
    assert not client.audio and not client.engines.synthesizer.clauses


async def test_a_client_can_require_a_tool(connect):
    async with StandinChat(calls("price")) as chat:
        client = await connect(None, llm_url=chat.url)
        await client.update(tool_choice="required", **TEXT)  # LiveKit sends its tools later
        await client.update(tools=[PRICE, PRICE | {"name": "stock"}])
        await client.write("How much?")
        for choice in ("required", {"type": "function", "name": "price"}, "auto"):
            await client.respond(tool_choice=choice)
        unknown = {"tool_choice": {"type": "function", "name": "other"}}
        assert (
            "no such tool" in (await client.refused("session.update", session=unknown))["message"]
        )
    sent = [(each.body.get("tool_choice"), len(each.body["tools"])) for each in chat.requests]
    assert sent == [("required", 2), ("required", 1), (None, 2)]


async def test_words_then_calls_and_the_limits_on_both(connect):
    two = [tool_call("price", of="tea"), tool_call("price", of="jam")]
    client = await connect(None, chat=ScriptedChat(["Wait.", *two], two, "a b c d"))
    await client.update(tools=[PRICE], **TEXT)
    kinds = [item["type"] for item in (await client.respond())["output"]]
    assert kinds == ["message", "function_call", "function_call"]
    assert len((await client.respond(parallel_tool_calls=False))["output"]) == 1
    short = await client.respond(max_output_tokens=2)
    assert (short["status"], words(short).strip()) == ("incomplete", "a b")


async def test_items_are_placed_and_deleted_in_the_history(connect):
    client = await connect(None)
    first = await client.write("a")
    last = await client.write("c")
    await client.write("b", "assistant", previous_item_id=first)
    await client.write("rules", "system", previous_item_id="root")
    assert contents(client.call.history) == ["rules", "a", "b", "c"]
    await client.send("conversation.item.delete", item_id=last)
    await client.until("deleted")
    assert contents(client.call.history) == ["rules", "a", "b"]


async def test_a_servers_own_agent_keeps_its_instructions_tools_and_hooks(connect):
    def price(call: offhook.Call) -> int:
        call.hang_up()
        return 2

    def on_start(call):
        call.greeting = f"Hi {call.metadata['model']}."

    agent = offhook.App(offhook.ChatAgent("Secret.", tools=[price]), on_start=on_start)
    client = await connect(agent, chat=(chat := ScriptedChat(tool_call("price"), "Two.")))
    assert words(await client.response()) == "Hi m."
    assert (await client.update(instructions="", tools=[]))["instructions"] == ""
    for change in ({"instructions": "Mine."}, {"tools": [PRICE]}, {"tool_choice": "none"}):
        for event, name in [("session.update", "session"), ("response.create", "response")]:
            assert (
                "--realtime-overrides" in (await client.refused(event, **{name: change}))["message"]
            )
    await client.update(parallel_tool_calls=False)
    system = {"type": "message", "role": "system", "content": [{"type": "input_text", "text": "x"}]}
    assert (await client.refused("conversation.item.create", item=system))["code"] == "not_allowed"
    await client.write("Price?")
    assert words(await client.respond()) == "Two."
    assert contents(chat.requests[1]) == ["Secret.", "Hi m.", "Price?", None, "2"]
    assert (await client.socket.receive()).extra == "agent"


async def test_the_flag_lets_clients_direct_a_chat_agent_but_no_other(connect):
    agent, chat = offhook.ChatAgent("Own."), ScriptedChat("Yes.")
    client = await connect(agent, chat=chat, realtime_overrides=True)
    await client.respond(instructions="Mine.", **TEXT)
    assert contents(chat.requests[0]) == ["Mine."] and agent.instructions == "Own."
    client = await connect(parrot, realtime_overrides=True)
    error = await client.refused("session.update", session={"instructions": "Mine."})
    assert "not a ChatAgent" in error["message"]


@pytest.mark.parametrize("codec", ["pcmu", "pcma"])
async def test_telephone_formats_and_the_voices_settings(connect, codec):
    client, format = await connect(), {"type": f"audio/{codec}"}
    await client.listen(format=format, transcription={"language": "es", "keywords": ["Ada"]})
    session = await client.update(
        audio={"output": {"format": format, "voice": "marin", "speed": 1.25}}
    )
    assert session["audio"]["input"]["format"] == format
    frames = sound("Coffee.", 0.6, rate=8000).reshape(-1, 160)
    await client.append(b"".join(map(Encoder(codec).encode, frames)))
    assert words(await client.response()) == "Heard Coffee."
    audio = Decoder(codec, 8000).decode(client.audio)
    assert np.abs(np.fft.rfft(audio, 8000)).argmax() == 200 and 3600 < len(audio) < 4400
    voice, stt = client.engines.synthesizer.clauses[0][1], client.engines.transcriber.options
    assert (voice.voice, voice.speed, stt.language, stt.hints) == (
        None,
        1.25,
        "es",
        ["Ada"],
    )


async def test_the_idle_timeout_prompts_only_when_asked(connect):
    client = await connect(idle_prompt=0.01, idle_hangup=0.02)
    await client.listen(turn_detection={"type": "server_vad", "idle_timeout_ms": 1000})
    await client.until("timeout_triggered")
    assert not client.seen("response.created")
    assert words(await client.response())


async def test_a_failure_in_text_is_only_a_failed_response_and_tracing_is_logged(connect, caplog):
    caplog.set_level(logging.INFO, translator.__name__)
    client = await connect(None)
    await client.update(tracing={"workflow_name": "orders"}, **TEXT)
    assert "no answer" in (await client.respond())["status_details"]["error"]["message"]
    await client.update()
    assert len(client.seen("response.created")) == 1 and '"status": "failed"' in caplog.text


async def test_hints_and_a_copy_of_the_session_are_accepted(connect):
    client = await connect(None, chat=ScriptedChat("Sí."))
    assert await client.update(**client.session) == client.session
    session = await client.update(
        reasoning={"effort": "low"},
        truncation={"type": "retention_ratio", "retention_ratio": 0.8},
        include=["item.input_audio_transcription.logprobs"],
        tools=[PRICE | {"strict": True}],
    )
    assert (session["truncation"], session["include"]) == ("auto", [])
    session = await client.listen(
        noise_reduction={"type": "far_field"},
        transcription={"delay": "low", "languages": ["es"]},
        turn_detection={"type": "server_vad", "threshold": 0, "prefix_padding_ms": 800},
    )
    assert session["audio"]["input"]["noise_reduction"] is None
    await client.append(sound(1.0, "Tea.", 0.6))
    assert words(await client.response()) == "Sí."
    assert client.engines.transcriber.options.language == "es"
    assert client.seen("speech_started")[0]["audio_start_ms"] == 200


async def test_audio_items_are_replayed_by_their_transcripts(connect):
    client = await connect()
    for role, type in [("user", "input_audio"), ("assistant", "output_audio")]:
        item = {"id": role, "type": "message", "role": role, "content": [{"type": type}]}
        error = await client.refused("conversation.item.create", item=item)
        assert error["param"] == "item.content.0.transcript"
        item["content"][0] |= {"audio": "AAAA", "transcript": f"By the {role}."}
        await client.send("conversation.item.create", item=item)
    error = await client.refused("conversation.item.create", item=item)
    assert error["code"] == "item_create_duplicate_item_id"
    error = await client.refused("conversation.item.retrieve", item_id="none")
    assert error["code"] == "item_retrieve_invalid_item_id"
    assert contents(client.call.history) == ["By the user.", "By the assistant."]


async def test_function_calls_have_short_unique_ids_and_json_arguments(connect):
    async with StandinChat(calls("price", "", id="x" * 46)) as chat:
        client = await connect(None, llm_url=chat.url)
        await client.update(tools=[PRICE], **TEXT)
        await client.write("How much?")
        first, second = [(await client.respond())["output"][0] for _ in range(2)]
    assert first["call_id"] != second["call_id"] and len(first["call_id"]) <= 32
    assert first["arguments"] == "{}"


async def test_a_cancelled_response_has_its_own_usage(connect):
    async with StandinChat([delta(LONG), HANG], says("Yes.")) as chat:
        client = await connect(None, llm_url=chat.url)
        await client.write("Hello")
        await client.send("response.create")
        await client.until("output_audio.delta")
        await client.send("response.cancel")
        cut, whole = (await client.response())["usage"], (await client.respond())["usage"]
    assert cut["input_tokens"] == cut["input_token_details"]["text_tokens"] > 20
    assert cut["output_tokens"] == cut["output_token_details"]["text_tokens"] > 40
    assert cut["total_tokens"] == cut["input_tokens"] + cut["output_tokens"]
    assert (whole["input_tokens"], whole["output_tokens"]) == (9, 1)


async def test_bad_events_are_named_and_the_connection_lives(connect):
    client = await connect()
    for text in ("{not json", "[]", "[" * 100_000, '{"type": "x\\ud800"}'):
        await client.socket.send_str(text)
        assert (await client.until("error"))["error"]["code"] == "invalid_json"
    image = {"type": "message", "role": "user", "content": [{"type": "input_image"}]}
    speech = base64.b64encode(sound("Tea.", 2.0).tobytes()).decode()
    vad = {"type": "server_vad", "threshold": 2}
    cases = [
        ("transcription_session.update", {}, "type"),
        ("output_audio_buffer.clear", {}, "type"),
        ("input_audio_buffer.append", {}, "audio"),
        ("input_audio_buffer.append", {"audio": speech + "é"}, "audio"),
        ("input_audio_buffer.append", {"audio": "A" * (20 * 2**20 + 4)}, "audio"),
        ("input_audio_buffer.commit", {}, None),
        ("conversation.item.create", {"item": image}, "item.content.0.type"),
        ("conversation.item.delete", {"item_id": "none"}, "item_id"),
        ("response.create", {"response": {"conversation": "none"}}, "response.conversation"),
        ("response.create", {"response": {"input": []}}, "response.input"),
        ("response.create", {"response": {"tool_choice": "always"}}, "response.tool_choice"),
    ]
    sessions = {
        "type": {"type": "transcription"},
        "modalities": {"modalities": ["text"]},
        "output_modalities": {"output_modalities": ["text", "audio"]},
        "prompt": {"prompt": {"id": "pmpt_1"}},
        "audio.input.turn_detection.threshold": {"audio": {"input": {"turn_detection": vad}}},
        "audio.input.format.rate": {"audio": {"input": {"format": {"rate": 16000}}}},
        "audio.output.voice": {"audio": {"output": {"voice": "../nobody"}}},
        "tools.0.type": {"tools": [{"type": "mcp", "server_label": "x"}]},
    }
    cases += [("session.update", {"session": s}, f"session.{at}") for at, s in sessions.items()]
    for type, fields, param in cases:
        assert (await client.refused(type, **fields))["param"] == param
    error = await client.refused("conversation.item.create", item=image)
    assert "does not support 'input_image'" in error["message"]
    assert await client.update() == client.session and not client.seen("speech_started")
    await client.write("still here")
    assert words(await client.respond(**TEXT)) == "Heard still here"


async def test_the_largest_append_leaves_the_loop_to_others(connect):
    client, turns = await connect(), itertools.count()

    async def count():
        while True:
            next(turns)
            await asyncio.sleep(0)

    counting = asyncio.create_task(count())
    await client.append(sound(15 * 2**20 / 48_000 - 0.9, "Tea.", 0.6))
    assert (await client.until("speech_started"))["audio_start_ms"] > 326_000
    counting.cancel()
    assert next(turns) > 16_000  # one for every frame
    assert words(await client.response()) == "Heard Tea."


async def test_a_session_expires_and_frees_its_slot(light, connect):
    server = await light(parrot)
    server.manager.limits.realtime_session = 0.05
    client = await connect(server)
    assert (await client.until("error"))["error"]["code"] == "session_expired"
    assert (await client.socket.receive()).extra == "expired" and not client.server.calls


async def test_a_client_secret_starts_sessions_and_does_nothing_else(
    light, connect, http, monkeypatch
):
    server = await light(api_key="k")
    url = server.url + "/v1/realtime"

    async def post(path, key, **body):
        return await http.post(url + path, json=body, headers={"Authorization": f"Bearer {key}"})

    async def status(**how):
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await http.ws_connect(url, **how)
        return refusal.value.status

    asked = {"session": {"instructions": "Hi."}, "calls": 3}
    made = await (await post("/client_secrets", "k", **asked)).json()
    secret = made["value"]
    assert (await connect(server, secret)).session["instructions"] == "Hi."
    protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
    async with http.ws_connect(url, protocols=protocols, origin="https://a.example") as socket:
        assert socket.protocol == "realtime"
        id = (await socket.receive_json())["session"]["id"]
        for path in ("/client_secrets", "/../audio/speech", f"/../calls/{id}/say"):
            assert (await post(path, secret)).status == 401, path
        assert (await post(f"/calls/{id}/hangup", "k")).status == 200
        assert (await socket.receive()).extra == "api"
    assert (await post("/calls", "wrong")).status == await status() == 401
    assert (await post("/client_secrets", "k", expires_after={"seconds": 9})).status == 400
    monkeypatch.setattr(time, "time", lambda: made["expires_at"])
    assert await status(protocols=protocols) == 401
    assert (await post("/client_secrets", "k")).status == 200


async def test_another_sites_page_can_offer_a_call_only_with_a_secret(light, http):
    url, site = (await light()).url + "/v1", {"Origin": "https://a.example"}

    async def answer(method, path, **headers):
        reply = await http.request(method, url + path, headers=site | headers)
        return reply.status, reply.headers.get("Access-Control-Allow-Origin")

    secret = (await (await http.post(url + "/realtime/client_secrets")).json())["value"]
    assert await answer("OPTIONS", "/realtime/calls") == (204, site["Origin"])
    for key, status in [("any", 403), (secret, 415)]:  # 415: let in, but with no offer
        given = await answer("POST", "/realtime/calls", Authorization=f"Bearer {key}")
        assert given == (status, site["Origin"])
    for path in ("/realtime/client_secrets", "/realtime/calls/x/hangup", "/calls"):
        assert await answer("OPTIONS", path) == (403, None)


async def test_refusals_before_a_session(light, http):
    url = (await light(allow_origins="https://a.example")).url + "/v1/realtime"
    await (await http.ws_connect(url, origin="https://a.example")).close()
    for how, status in [
        ({"origin": "https://b.example"}, 403),
        ({"params": {"call_id": "x"}}, 400),
        ({"headers": {"OpenAI-Beta": "realtime=v1"}}, 400),
    ]:
        with pytest.raises(aiohttp.WSServerHandshakeError, match=str(status)):
            await http.ws_connect(url, **how)
    assert (await http.get(url)).status == 400
    assert (await http.post(url + "/calls", json={})).status == 415
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert (await http.post(url + "/calls", data=b"nonsense", headers=form)).status == 400


async def test_a_cancel_may_follow_the_truncation_that_ended_its_response(connect):
    client = await connect(talker)
    await client.send("response.create")
    item = (await client.until("output_audio.delta"))["item_id"]
    await client.send("conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=0)
    await client.send("response.cancel")
    assert (await client.response())["status_details"]["reason"] == "client_cancelled"
    await client.update()
    assert client.call.history == []


async def test_a_client_that_leaves_mid_append_or_stops_reading_is_let_go(connect):
    leaver, deaf = await connect(talker), await connect()
    leaver.engines.transcriber.delay = 60
    await leaver.append(sound("Tea.", 5.0))
    await leaver.until("speech_started")
    await leaver.socket.close()
    item = await deaf.write("x" * 200_000)
    for _ in range(250):
        await deaf.send("conversation.item.retrieve", item_id=item)
    await asyncio.gather(*leaver.server.manager._tasks, *deaf.server.manager._tasks)
    assert (leaver.call.end_reason, deaf.call.end_reason) == ("caller", "dropped")
