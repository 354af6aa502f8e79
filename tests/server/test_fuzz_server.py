"""Whatever a client sends, it gets an answer or a refusal, and a call beside it goes on."""

import asyncio
import base64
import json
import time
import uuid
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

import jwt
import pytest

from offhook.client.webrtc import Caller
from offhook.signaling import offer
from offhook.signaling.phone.webhooks import twilio_signature
from offhook.transports.phone import audiosocket
from tests.support.audio_files import encoded
from tests.support.fuzzed_server import BEARER, KEY, SDP, answers, ask, proven, server  # noqa: F401
from tests.support.fuzzing import Outcomes, damaged, mangled, rounds, slices, twisted

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:::aiohttp.multipart")

AUDIO = base64.b64encode(bytes(range(256)) * 4).decode()
SESSION = {
    "type": "realtime",
    "instructions": "Be brief.",
    "output_modalities": ["audio"],
    "max_output_tokens": 50,
    "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}}],
    "tracing": {"workflow_name": "w", "metadata": {"a": 1}},
    "audio": {
        "input": {
            "format": {"type": "audio/pcmu"},
            "transcription": {"language": "en", "prompt": "p", "keywords": ["k"]},
            "turn_detection": {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 9},
        },
        "output": {"format": {"type": "audio/pcm", "rate": 24000}, "voice": "alloy", "speed": 1},
    },
}
_TEXT = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
_CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
_OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "1"}
REALTIME = [
    {"type": "session.update", "event_id": "e", "session": SESSION},
    {"type": "input_audio_buffer.append", "audio": AUDIO},
    {"type": "input_audio_buffer.commit"},
    {"type": "input_audio_buffer.clear"},
    {"type": "conversation.item.create", "item": {"id": "i", **_TEXT}, "previous_item_id": "root"},
    {"type": "conversation.item.create", "item": _CALL},
    {"type": "conversation.item.create", "item": _OUTPUT},
    {"type": "conversation.item.retrieve", "item_id": "i"},
    {"type": "conversation.item.delete", "item_id": "i"},
    {"type": "conversation.item.truncate", "item_id": "i", "content_index": 0, "audio_end_ms": 5},
    {"type": "response.create", "response": {"metadata": {"a": "b"}, "instructions": "Go."}},
    {"type": "response.create", "response": {"audio": {"output": {"voice": "ash"}}, "tools": []}},
    {"type": "response.cancel", "response_id": "r"},
]
SPEECH = {"input": "Pay $5.", "voice": "alloy", "response_format": "pcm", "sample_rate": 8000}
SPEECH |= {"speed": 1, "seed": 1, "language": "en", "model": "tts-1", "word_timestamps": True}
CLONE = {"input": "A", "task_type": "Base", "references": [{"audio_path": "data:,", "text": "a"}]}
POSTS = [
    ("/v1/audio/speech", SPEECH),
    ("/v1/audio/speech", SPEECH | {"stream_format": "sse", "extra_params": {"a": 1}}),
    ("/v1/audio/speech", {"input": "A", "response_format": "flac", "sample_rate": 8001}),
    ("/v1/audio/speech", CLONE),
    ("/v1/audio/speech/batch", {"voice": {"id": "alloy"}, "items": [SPEECH, {"input": "A"}]}),
    ("/v1/audio/generate", {"input": "rain", "audio_length": 1}),
    ("/v1/tokens", {"expires_in": 60, "metadata": {"a": "b"}}),
    ("/v1/realtime/client_secrets", {"session": SESSION, "expires_after": {"seconds": 60}}),
]
SPEECH_SOCKET = [
    {"type": "session.config", **SPEECH, "stream_audio": True, "split_granularity": "clause"},
    {"type": "input.text", "text": "One, two. Three"},
    {"type": "input.done"},
    {"type": "input.cancel"},
]
STARTS = {
    "twilio": {
        "streamSid": "MZ1",
        "callSid": "CA1",
        "customParameters": {"a": "b"},
        "mediaFormat": {"encoding": "audio/x-l16", "sampleRate": 8000},
    },
    "telnyx": {
        "call_control_id": "c",
        "from": "+15550100",
        "custom_parameters": [{"name": "a", "value": "b"}],
        "media_format": {"encoding": "G722", "sample_rate": 16000},
    },
}
CARRIED = [
    {"event": "media", "media": {"track": "inbound", "chunk": "1", "payload": AUDIO}},
    {"event": "media", "media": {"chunk": 3, "payload": AUDIO}},
    {"event": "mark", "mark": {"name": "1"}},
    {"event": "dtmf", "dtmf": {"digit": "5"}},
    {"event": "error", "payload": {"code": 1}},
]
MESSAGES = [
    {"type": "text", "text": "Hello"},
    {"type": "dtmf", "digit": "5"},
    {"type": "app", "data": {"a": [1]}},
]


@pytest.fixture
def outcomes(caplog):
    return Outcomes(caplog)


async def send(socket, messages):
    with suppress(ConnectionError):
        for message in messages:
            await socket.send_str(message.decode(errors="replace"))


def form(**fields):
    part = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    file = b'; filename="a.wav"\r\nContent-Type: audio/wav'
    parts = [part % (k.encode(), file * (k == "file"), v) for k, v in fields.items()]
    return b"".join(parts) + b"--b--\r\n"


def test_the_candidates_of_an_offer(outcomes):
    lines = b"a=candidate:1 1 udp 21 192.0.2.1 5000 typ srflx raddr 10.0.0.1 rport 9\n"
    lines += b"a=candidate:2 1 tcp 15 2001:db8::1 9 typ host tcptype active\na=end-of-candidates\n"
    for chance in rounds(500):
        with outcomes.of(body := SDP.replace(b"a=mid:0", mangled(chance, lines) + b"a=mid:0")):
            assert offer.read(body, chance.choice(["127.0.0.1", "0.0.0.0", "::"])).addresses
    assert outcomes.results


async def test_offers(server, http, outcomes):
    for chance in rounds(150):
        with outcomes.of(body := mangled(chance, SDP)):
            await ask(server, http, "/v1/calls", body, "application/sdp")
    outcomes.check_both()


async def test_json_bodies(server, http, outcomes):
    posts = [*POSTS, (f"/v1/calls/{server.bystander}/say", {"text": "."})]
    for chance in rounds(400):
        path, valid = chance.choice(posts)
        with outcomes.of((path, body := damaged(chance, valid))):
            await ask(server, http, path, body)
        server.calls[server.bystander].turn_control.cancel()
    outcomes.check_both()


async def test_forms(server, http, outcomes):
    multipart, plain = "multipart/form-data; boundary=b", "application/x-www-form-urlencoded"
    asked = {"response_format": b"verbose_json", "timestamp_granularities[]": b"word"}
    webhook = urlencode({"From": "+15550100", "CallSid": "CA1", "AccountSid": "AC1"}).encode()
    forms = [
        ("/v1/audio/transcriptions", form(**asked, language=b"en", file=encoded("mp3")), multipart),
        ("/v1/audio/voices", form(name=b"a", consent=b"b", speaker_embedding=b"[1]"), multipart),
        ("/v1/realtime/calls", form(session=b'{"type":"realtime"}', sdp=SDP), multipart),
        ("/v1/twilio/voice?a=b", webhook, plain),
        ("/v1/telnyx/voice?a=b", webhook, plain),
        ("/v1/asterisk/calls?a=b", webhook, plain),
    ]
    for chance in rounds(240):
        path, body, kind = chance.choice(forms)
        if chance.random() < 0.2:
            kind = ascii(mangled(chance, f"{kind}; charset=utf-8".encode()))[2:-1]
        with outcomes.of((path, body := mangled(chance, body), kind)):
            fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
            signed = {"X-Twilio-Signature": twilio_signature(KEY, server.url + path, fields)}
            await ask(server, http, path, body, kind, headers=BEARER | signed)
    outcomes.check_both()


async def test_tokens(server, http, outcomes):
    claims = {"aud": "offhook", "exp": time.time() + 3600, "jti": "j", "metadata": {"a": "b"}}
    claims |= {"calls": 2, "nbf": 0, "iat": 0, "sub": "s", "session": {"instructions": "Hi"}}
    for chance in rounds(300):
        head, body = {"alg": "HS256", "kid": "a", "crit": [], "b64": True}, damaged(chance, claims)
        token = jwt.PyJWS().encode(body, KEY, "HS256").encode()
        if chance.random() < 0.2:
            token = jwt.utils.base64url_encode(damaged(chance, head)) + token[token.index(b".") :]
        if chance.random() < 0.2:
            token = chance.choice([b"", b"ek_"]) + mangled(chance, token)
        with outcomes.of((body, token)):
            bearer = {"Authorization": f"Bearer {ascii(token)[2:-1]}"}
            await ask(server, http, "/v1/ice", None, method="GET", headers=bearer)
    outcomes.check_both()


async def test_request_heads(server, outcomes):
    lines = ["GET /v1/realtime?model=m", "GET /web/page.js", "DELETE /v1/calls/a?by=caller"]
    lines += ["POST /v1/twilio/voice?a=%20", "OPTIONS /v1/realtime/calls", "GET /metrics"]
    rest = f" HTTP/1.1\r\nHost: localhost:1\r\nOrigin: http://a\r\nAuthorization: Bearer {KEY}\r\n"
    rest += 'Forwarded: for="[::2]:1";by=a\r\nX-Forwarded-For: 192.0.2.1:1, [::3], 10.0.0.1\r\n'
    rest += "X-Twilio-Signature: a\r\nSec-WebSocket-Protocol: a, b\r\nContent-Type: a/b; charset=c"
    for chance in rounds(200):
        head = mangled(chance, (chance.choice(lines) + rest).encode()).strip()
        with outcomes.of(head):
            reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
            writer.write(head + b" \r\nConnection: close\r\n\r\n")
            status = await asyncio.wait_for(reader.readline(), 60)
            writer.close()
            assert status.split()[1] < b"500"


async def test_data_channel_messages(server, outcomes):
    for chance in rounds(5):
        async with Caller(server.url, KEY) as caller:
            with outcomes.of(sent := [damaged(chance, each) for each in MESSAGES * 25]):
                for message in sent:
                    caller.send(message.decode(errors="replace"))
                caller.send({"type": "the end"})
                while "the end" not in (await caller.next("error"))["message"]:
                    pass
            assert not outcomes.errors


async def test_realtime_events(server, http, outcomes):
    last = json.dumps({"type": "none", "event_id": "the end"}).encode()
    for chance in rounds(40):
        sent = [damaged(chance, each) for each in chance.choices(REALTIME, k=25)]
        with outcomes.of(sent):
            async with http.ws_connect(server.url + "/v1/realtime", headers=BEARER) as socket:
                await send(socket, [*sent, last])
                assert (await answers(socket, "the end"))[-1]["error"]["event_id"] == "the end"


async def test_speech_socket_messages(server, http, outcomes):
    for chance in rounds(60):
        sent = [damaged(chance, each) for each in SPEECH_SOCKET * 3]
        sent[: chance.randrange(2)] = [json.dumps(SPEECH_SOCKET[0]).encode()]
        with outcomes.of(sent):
            url = server.url + "/v1/audio/speech/stream"
            async with http.ws_connect(url, headers=BEARER) as socket:
                await send(socket, [*sent, b'{"type": "the end"}'])
                assert await answers(socket, "the end")


@pytest.mark.parametrize("carrier", STARTS)
async def test_a_carriers_stream(server, http, outcomes, carrier):
    start = {"event": "start", "start": STARTS[carrier]}
    path = f"/v1/{carrier}/stream"
    for chance in rounds(40):
        first = json.dumps(twisted(chance, start) if chance.random() < 0.7 else start).encode()
        sent = [first, *(damaged(chance, each) for each in chance.choices(CARRIED, k=12))]
        with outcomes.of(sent):
            where, headers = await proven(server, http, path)
            async with http.ws_connect(server.url + where, headers=headers) as socket:
                await send(socket, [*sent, b'{"event": "stop"}'])
                await answers(socket)
            assert socket.closed


async def test_audiosocket_frames(server, outcomes):
    pack = audiosocket.pack
    for chance in rounds(60):
        kinds = chance.choices(
            [*audiosocket.SAMPLE_RATES, audiosocket.DIGIT, audiosocket.ID, 0x7F], k=6
        )
        frames = [pack(kind, chance.randbytes(chance.choice([0, 1, 320, 641]))) for kind in kinds]
        data = mangled(chance, pack(audiosocket.ID, uuid.UUID(int=1).bytes) + b"".join(frames))
        with outcomes.of(data), suppress(ConnectionError):
            reader, writer = await asyncio.open_connection(
                "127.0.0.1", server.phones.audiosocket_port
            )
            try:
                writer.writelines(slices(chance, data))
                writer.write_eof()
                await asyncio.wait_for(reader.read(), 60)
            finally:
                writer.close()
