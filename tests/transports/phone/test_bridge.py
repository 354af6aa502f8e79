"""The bridges message by message: credentials, markup, transfers and bad input."""

import asyncio
import base64
import socket
import time
import uuid
from urllib.parse import urlencode
from xml.etree import ElementTree

import aiohttp
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twilio.request_validator import RequestValidator

import offhook
from offhook.client.carriers import CALLERS
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.media.formats import FORMATS
from offhook.runtime.session import Session
from offhook.signaling.phone import tickets
from offhook.transports.phone import audiosocket
from offhook.transports.phone.audiosocket import pack, unpack
from tests.support.light import light_engines
from tests.support.phone import FORM, KEY, START, STORY, agent, api, keys, press, until, upgrade  # noqa: F401

HELLO = pack(audiosocket.ID, uuid.UUID(int=7).bytes)


def media(payload, **more):
    return {"event": "media", "media": {"payload": base64.b64encode(payload).decode(), **more}}


@pytest.fixture(autouse=True)
def warnings(caplog):
    caplog.set_level("WARNING", "offhook")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def light(serve, calls):
    async def light(agent=agent, **settings):
        app = offhook.App(agent, on_start=calls.append)
        return await serve(app, light_engines(), audiosocket_port=0, **settings)

    return light


@pytest.fixture
async def connect():
    writers = []

    async def connect(server):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.phones.audiosocket_port)
        writers.append(writer)
        return reader, writer

    yield connect
    for writer in writers:
        writer.close()


@pytest.fixture
def heard(monkeypatch):
    pieces = []
    monkeypatch.setattr(Session, "push_audio", lambda self, samples: pieces.append(samples))
    return pieces


async def started(http, server):
    stream = await http.ws_connect(server.url + "/v1/twilio/stream")
    await stream.send_json(START)
    return stream


# Credentials and markup


@pytest.mark.parametrize("public", ["https://a.example", "https://a.example:8443/x/", None])
async def test_twilio_signatures_on_the_webhook_and_the_stream(light, http, public):
    def signed(url, form, token="token"):
        signature = RequestValidator(token).compute_signature(url, form)
        return {"X-Twilio-Signature": signature, "Host": "b.example", "X-Forwarded-Proto": "https"}

    server = await light(twilio_auth_token="token", public_url=public, api_key=KEY)
    base, route = (public or "https://b.example").rstrip("/"), "/v1/twilio/voice?shop=a+b&from=1"
    right = signed(base + route, FORM)
    for form, headers in [
        (FORM, {}),
        (FORM, {"X-Twilio-Signature": "é"}),
        (FORM, signed(base + route, FORM, "other")),
        (FORM, signed(base + "/v1/twilio/voice", FORM)),
        (FORM | {"From": "+1"}, right),
    ]:
        assert (await http.post(server.url + route, data=form, headers=headers)).status == 403
    response = await http.post(server.url + route, data=FORM, headers=right)
    stream = ElementTree.fromstring(await response.text()).find("Connect/Stream")
    url = stream.get("url")
    assert url.startswith(base.replace("https", "wss") + "/v1/twilio/stream/") and "?" not in url
    given = {each.get("name"): each.get("value") for each in stream}
    assert {"shop": "a b", "from": FORM["From"], "to": FORM["To"]}.items() <= given.items()

    async def ticket():
        markup = await (await http.post(server.url + route, data=FORM, headers=right)).text()
        return ElementTree.fromstring(markup).find("Connect/Stream").get("url")

    def opened(url, headers):
        return upgrade(http, f"{server.url}/v1/{url.partition('/v1/')[2]}", headers)

    assert await ticket() == url  # a retry
    assert await opened(url, right) == await opened(url, {}) == 403  # which spends no ticket
    assert await opened(url, signed(url, {})) == 101
    assert await opened(url, signed(url, {})) == 403
    again = await ticket()  # a redirect back to the agent, or a copy of the webhook
    assert await opened(again, signed(url, {})) == await opened(again, right) == 403
    assert await opened(again, signed(again + "/", {})) == 101
    bare = url.rpartition("/")[0]
    assert await opened(bare, signed(bare, {})) == 403
    assert (await http.post(server.url + "/v1/asterisk/calls")).status == 401


async def test_telnyx_signatures_tickets_and_tokens(light, http, calls):
    def signed(body, age=0):
        stamp = str(int(time.time()) - age)
        signature = base64.b64encode(key.sign(f"{stamp}|{body}".encode())).decode()
        return {"telnyx-timestamp": stamp, "telnyx-signature-ed25519": signature}

    key, body = Ed25519PrivateKey.generate(), urlencode(FORM)
    public = base64.b64encode(key.public_key().public_bytes_raw()).decode()
    server = await light(telnyx_public_key=public, telnyx_stream_token="token", telnyx_api_key="k")
    voice, bare = server.url + "/v1/telnyx/voice", server.url + "/v1/telnyx/stream"
    for headers in ({}, signed(body + "x"), signed(body, age=600)):
        assert (await http.post(voice, data=body, headers=headers)).status == 403
    first = signed(body, age=5)
    markup = await (await http.post(voice, data=body, headers=first)).text()
    assert await (await http.post(voice, data=body, headers=first)).text() == markup  # a retry
    stream = ElementTree.fromstring(markup).find("Connect/Stream")
    assert stream.get("bidirectionalMode") == "rtp"
    async with http.ws_connect(stream.get("url")) as sock:
        await sock.send_json({"event": "start", "start": {"from": "+1", "call_control_id": "x"}})
        await until(lambda: calls)
    assert (calls[0].metadata["from"], calls[0].metadata["call_id"]) == (FORM["From"], "CA1")
    respelt = first | {"telnyx-signature-ed25519": "!" + first["telnyx-signature-ed25519"]}
    for url, headers, status in [
        (voice, first, 403),
        (voice + "?shop=other", first, 403),  # Telnyx does not sign the URL
        (voice, respelt, 403),
        (voice, signed(body), 200),  # a redirect back to the agent
    ]:
        assert (await http.post(url, data=body, headers=headers)).status == status
    for url, token, status in [
        (stream.get("url"), "", 403),
        (bare, "x", 403),
        (bare, "token", 101),
    ]:
        assert await upgrade(http, url, {"x-telnyx-streaming-auth-token": token}) == status


@pytest.mark.parametrize("exposure", ["none", "bind", "public_url", "key", "tunnel"])
async def test_carriers_without_credentials_are_let_in_only_on_a_toy(light, http, exposure):
    public = "https://a.example" if exposure == "public_url" else None
    server = await light(
        api_key=KEY if exposure == "key" else None,
        public_url=public,
        public_without_key=exposure != "none",
    )
    if exposure == "bind":
        server.manager.address = "0.0.0.0"
    headers = {"X-Forwarded-For": "203.0.113.7"} if exposure == "tunnel" else {}
    for carrier in ("twilio", "telnyx"):
        root = f"{server.url}/v1/{carrier}"
        response = await http.post(f"{root}/voice", data=FORM, headers=headers)
        statuses = response.status, await upgrade(http, f"{root}/stream", headers)
        assert statuses == ((200, 101) if exposure == "none" else (403, 403))
        assert exposure == "none" or f"needs --{carrier}-" in await response.text()


async def test_a_callers_text_stays_text_and_has_limits(light, http):
    voice, name = (await light()).url + "/v1/twilio/voice", '"/><Dial>1</Dial>&\n'
    markup = await (await http.post(voice, data={"From": name + "\0"})).text()
    (parameter,) = ElementTree.fromstring(markup).find("Connect/Stream")
    assert parameter.get("value") == name + "\ufffd"
    assert (await http.post(voice, params={"a": "b" * 499})).status == 400
    assert (await http.post(voice, data="a" * 70_000)).status == 413


def test_tickets_are_bounded_and_expire():
    book = tickets.Tickets(capacity=1)
    ticket = book.issue("one", {"a": "b"})
    with pytest.raises(OffhookError, match="announced"):
        book.issue("two", {})
    assert book.waiting(60) and not book.waiting(0)
    assert book.redeem(ticket) == {"a": "b"}
    book = tickets.Tickets(capacity=1, life=0)
    assert book.redeem([book.issue(name, {}) for name in "abc"][-1]) is None


async def test_a_full_server_and_a_start_hook_turn_calls_away(serve, http, connect, caplog):
    def on_start(call):
        if call.metadata["carrier"] == "asterisk":
            raise offhook.Rejected("+15550100 is no member")

    app = offhook.App(agent, on_start=on_start)
    server = await serve(app, light_engines(), max_calls=1, audiosocket_port=0)
    reader, writer = await connect(server)
    writer.write(HELLO)
    assert (await reader.read()).endswith(pack(audiosocket.HANG_UP))
    assert "the start hook refused it" in caplog.text and "5550100" not in caplog.text
    async with await started(http, server):
        await until(lambda: server.calls)
        assert (await http.post(server.url + "/v1/twilio/voice", data=FORM)).status == 503
        assert await (await connect(server))[0].read() == b""


# Marks


async def test_marks_that_a_clear_returns_are_not_heard(light, http, calls):
    server = await light()
    server.manager.limits.late_mark = 120
    async with await started(http, server) as stream:
        await keys(stream, "1#")
        held, frames = [], 0
        while len(held) < 17:  # one word plays, and the carrier sits on the rest
            message = await stream.receive_json()
            assert message["streamSid"] == "MZ1"
            frames += message["event"] == "media"
            if message["event"] == "mark":
                await stream.send_json(message) if frames <= 15 else held.append(message)
        await keys(stream, "5")
        while (await stream.receive_json())["event"] != "clear":
            pass
        for message in held:
            await stream.send_json(message)
        await keys(stream, "#")
        await until(lambda: len(calls[0].history) == 3)
        await stream.receive_json()
        assert [message["content"] for message in calls[0].history] == ["1", "One", "5"]


async def test_a_goodbye_ends_on_a_carrier_that_returns_no_marks(light, http, calls):
    server = await light()
    server.manager.limits.late_mark = 0.6
    async with await started(http, server) as stream:
        await keys(stream, "9#")
        events = [message.json()["event"] async for message in stream]
    assert events.count("media") >= 37 and events[-1] == "mark"
    assert calls[0].end_reason == "agent"
    assert calls[0].history[-1]["content"] == "Thanks and goodbye."


# Transfers


def operator(number, results):
    async def operator(call, said):
        yield "One moment. "
        try:
            results.append(await call.transfer(number))
        except OffhookError as error:
            results.append(str(error))

    return operator


def phone(carrier, server):
    port = {"audiosocket_port": server.phones.audiosocket_port}
    return CALLERS[carrier](server.url, server.manager.settings.model_copy(update=port))


@pytest.mark.parametrize(
    "carrier, token, number, cause",
    [
        ("twilio", "t", "sip:a&b@example.com", "Twilio answered 404: no such call"),
        ("twilio", "t", "1</Dial><Hangup/>", "give a number or a sip: address"),
        ("twilio", None, "123", "needs --twilio-auth-token"),
        ("telnyx", None, "123", "needs --telnyx-api-key"),
        ("asterisk", None, "123", "AudioSocket cannot transfer"),
    ],
)
async def test_a_failed_transfer_says_why_and_keeps_the_call(
    light,
    api,  # noqa: F811
    calls,
    carrier,
    token,
    number,
    cause,
):
    results, api.status, api.body = [], 404, {"code": 20404, "message": "no such call"}
    server = await light(operator(number, results), twilio_auth_token=token, **api.settings)
    async with phone(carrier, server) as caller:
        press(caller, "0#")
        await until(lambda: results and server.calls[calls[0].id].settled)
        assert cause in results[0] and calls[0].end_reason is None
    await until(lambda: calls[0].end_reason == "caller")
    dialled = [ElementTree.fromstring(body["Twiml"]).findtext("Dial/Sip") for body in api.requests]
    assert dialled == ([number] if number.startswith("sip") else [])


# Bad input


async def test_bad_messages_are_logged_once_and_the_call_goes_on(light, http, caplog):
    server = await light()
    async with http.ws_connect(server.url + "/v1/twilio/stream") as stream:
        await stream.send_json(media(bytes(160)))
        await stream.send_json(START)
        for _ in range(3):
            for payload in ("%%%", "é", "", 5):
                await stream.send_json({"event": "media", "media": {"payload": payload}})
            for message in ({"event": "new"}, START, {"event": "mark", "mark": []}, [], {}):
                await stream.send_json(message)
            await stream.send_str("[" * 5000)
            await stream.send_bytes(b"\xff\xfe\x00")
        await keys(stream, "x1#")
        assert (await stream.receive_json())["event"] == "media"
    for cause in ("before `start`", "not base64", "unknown or malformed", "not a JSON event"):
        assert caplog.text.count(cause) == 1


@pytest.mark.parametrize(
    "messages, cause",
    [
        ([{"event": "start", "start": 5}], "`start` message is malformed"),
        ([START | {"start": {"mediaFormat": {"encoding": "amr"}}}], "audio is not supported"),
        ([], "--connect-timeout"),
        ([START, media(bytes(300_000))], "the stream broke"),
        ([START, *[media(b"\xff" * 8000)] * 40], "a flood"),
        ([START, *[{"event": "new"}] * 8000], "a flood"),
    ],
    ids=["start", "format", "silent", "large", "audio", "events"],
)
async def test_a_bad_stream_ends_only_its_call(light, http, caplog, messages, cause):
    server = await light(connect_timeout=60 if messages else 1)
    server.manager.limits.phone_burst = 3.0
    async with await started(http, server) as good:
        async with http.ws_connect(server.url + "/v1/twilio/stream") as bad:
            try:
                for message in messages:
                    await bad.send_json(message)
            except ConnectionError:
                pass
            assert [
                message async for message in bad if message.type != aiohttp.WSMsgType.ERROR
            ] == []
        await keys(good, "1#")
        assert (await good.receive_json())["event"] == "media"
        assert cause in caplog.text and len(server.calls) == 1


@pytest.mark.parametrize("carrier", ["twilio", "asterisk"])
async def test_a_carrier_that_stops_reading_is_cut_off(light, calls, caplog, carrier):
    def small(address):
        sock = socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        return sock

    server = await light(greeting=STORY * 10)
    server.manager.limits.phone_socket_bytes = server.manager.limits.phone_unsent_bytes = 1024
    if carrier == "asterisk":
        with small(None) as sock:
            sock.connect(("127.0.0.1", server.phones.audiosocket_port))
            sock.send(HELLO)
            await until(lambda: calls and not server.phones.legs)
    else:
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(socket_factory=small)) as http,
            await started(http, server) as stream,
        ):
            stream._conn.transport.pause_reading()
            await until(lambda: calls and not server.phones.legs)
            stream._conn.transport.resume_reading()
    assert calls[0].end_reason == "dropped" and "stopped reading" in caplog.text


async def test_telnyx_audio_is_put_back_in_order(light, http, heard, monkeypatch):
    monkeypatch.setattr("offhook.media.jitter.MIN_WAIT", 60)
    start = {"media_format": {"encoding": "L16", "sample_rate": 16000}}
    async with http.ws_connect((await light()).url + "/v1/telnyx/stream") as stream:
        await stream.send_json({"event": "start", "start": start})
        await stream.send_json(media(bytes(640), track="outbound"))
        for n in (1, 3, 2, 4):
            await stream.send_json(media(np.full(320, n, "<i2").tobytes(), chunk=str(n)))
        await until(lambda: len(heard) == 4)
    assert [piece[0] * 32768 for piece in heard] == [1, 2, 3, 4]


@pytest.mark.parametrize("kind, name", [(0x10, "l16"), (0x10, "pcmu"), (0x12, "l16-16k")])
async def test_audiosocket_frames_split_across_reads(light, connect, calls, heard, kind, name):
    format = FORMATS[name]
    server = await light(audiosocket_format=name if kind == 0x10 else "l16")
    reader, writer = await connect(server)
    frame = pack(kind, format.encoder()(np.full(format.sample_rate // 50, 0.25, np.float32)))
    writer.write(HELLO + frame)
    assert await unpack(reader) == (kind, bytes(format.sample_rate // 25))
    data = pack(0x77, b"?") + frame * 2 + pack(audiosocket.HANG_UP)
    for start in range(0, len(data), 5):
        writer.write(data[start : start + 5])
        await asyncio.sleep(0.001)
    await until(lambda: calls and calls[0].end_reason == "caller")
    assert calls[0].metadata == {"carrier": "asterisk", "call_id": str(uuid.UUID(int=7))}
    assert np.concatenate(heard)[200:960] == pytest.approx(np.full(760, 0.25), abs=0.01)


@pytest.mark.parametrize(
    "data, cause",
    [
        (pack(0x10, bytes(320)), "must start with its UUID"),
        (HELLO + pack(0xFF, b"\x04"), "an error (code 04)"),
        (HELLO + pack(0x10, bytes(64_000)) * 4, "a flood"),
        (HELLO + pack(0x10) * 20_000, "a flood"),
    ],
    ids=["no id", "error", "audio", "empty"],
)
async def test_a_bad_audiosocket_ends_its_call(light, connect, caplog, data, cause):
    server = await light()
    server.manager.limits.phone_burst = 3.0
    (await connect(server))[1].write(data)
    await until(lambda: cause in caplog.text and not (server.calls or server.phones.legs))


async def test_a_stream_that_falls_silent_is_dropped(light, http, calls):
    server = await light()
    server.manager.limits.stream_heartbeat = 2.0
    async with await started(http, server):  # it reads nothing, so it answers no ping
        await until(lambda: calls and calls[0].end_reason)
    assert calls[0].end_reason == "dropped"


async def test_a_carriers_words_and_digits_stay_out_of_the_log(light, http, calls, caplog):
    caplog.set_level("DEBUG", "offhook")
    server = await light()
    await http.post(server.url + "/v1/twilio/voice", data=FORM)
    async with await started(http, server) as stream:
        await stream.send_json({"event": "error", "payload": "+15550100 is busy"})
        await stream.send_json({"event": "+15550100"})
        await keys(stream, ["5550100", *"5550100#"])
        assert (await stream.receive_json())["event"] == "media"
    assert "reported an error" in caplog.text and "5550100" not in caplog.text


async def test_an_exposed_audiosocket_takes_only_announced_calls(light, http, connect, calls):
    server = await light(api_key=KEY)
    server.manager.settings.audiosocket_host = "0.0.0.0"
    reader, writer = await connect(server)
    writer.write(HELLO)
    assert await reader.read() == pack(audiosocket.HANG_UP) and not calls
    key = {"Authorization": f"Bearer {KEY}"}
    ticket = await (await http.post(server.url + "/v1/asterisk/calls?a=b", headers=key)).text()
    (await connect(server))[1].write(pack(audiosocket.ID, uuid.UUID(ticket).bytes))
    await until(lambda: calls)
    assert calls[0].metadata["a"] == "b"


async def test_stopping_the_server_hangs_up_every_call(light, http, connect, calls):
    server = await light()
    (reader, writer), (idle, _) = await connect(server), await connect(server)
    writer.write(HELLO)
    async with await started(http, server) as stream:
        await until(lambda: len(calls) == 2 and all(each.state for each in server.calls.values()))
        _, closing = await asyncio.gather(server.stop(), stream.receive())
    assert closing.type is aiohttp.WSMsgType.CLOSE
    assert (await reader.read())[-3:] == await idle.read() == pack(audiosocket.HANG_UP)
    assert [call.end_reason for call in calls] == ["shutdown"] * 2


def test_bad_settings_name_their_flag():
    for name, value in [("public_url", "a.example"), ("telnyx_public_key", "abc")]:
        with pytest.raises(OffhookError, match="--" + name.replace("_", "-")):
            Settings.checked(**{name: value})
