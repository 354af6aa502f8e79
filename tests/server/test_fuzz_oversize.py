"""Input that is huge, or small and made to grow, is refused under a cap on memory and CPU time."""

# ruff: noqa: F811

import asyncio
import io
import time
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.core.recogniser import RecogniserOptions
from offhook.llm.endpoint import ChatEndpoint
from offhook.media import uploads
from offhook.media.files import Writer
from offhook.stt.endpoint import TranscriptionEndpoint
from offhook.tts.remote.endpoint import SpeechEndpoint
from offhook.tts.text.script import Script
from offhook.tts.text.splitter import Splitter
from tests.support.fuzzed_server import BEARER, KEY, answers, ask, proven, server  # noqa: F401
from tests.support.fuzzed_service import backend, speak  # noqa: F401

MB = 2**20
JSON, FORM = "application/json", "multipart/form-data; boundary=b"
FIELD = b'--b\r\nContent-Disposition: form-data; name="session"\r\n\r\n'
POSTS = {
    "/v1/calls": "application/sdp",
    "/v1/calls/{id}/say": "text/plain",
    "/v1/tokens": JSON,
    "/v1/realtime/calls": FORM,
    "/v1/realtime/client_secrets": JSON,
    "/v1/twilio/voice": "text/plain",
    "/v1/telnyx/voice": "text/plain",
    "/v1/asterisk/calls": "text/plain",
    "/v1/audio/speech": JSON,
    "/v1/audio/speech/batch": JSON,
    "/v1/audio/transcriptions": FORM,
}
SOCKETS = ["/v1/realtime", "/v1/audio/speech/stream", "/v1/twilio/stream", "/v1/telnyx/stream"]


@contextmanager
def capped(megabytes, seconds=5.0):
    """Of the whole process, so the client's share counts too. Each cap is many times the need."""
    tracemalloc.start()
    start = time.process_time()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * MB
        assert time.process_time() - start < seconds
    finally:
        tracemalloc.stop()


def bomb(start, filler=b" "):
    """2 GB in 2 MB of `deflate`."""
    packer = zlib.compressobj(9)
    first, rest = (
        packer.compress(b) + packer.flush(zlib.Z_FULL_FLUSH) for b in (start, filler * MB)
    )
    return first + rest * 2000


async def flood(server, head, pieces):
    """Send until the server closes, or the pieces end. Returns all that it said."""
    reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
    said = bytearray()

    async def listen():
        with suppress(ConnectionError):
            while data := await reader.read(MB):
                said.extend(data)

    listening = asyncio.create_task(listen())
    with suppress(ConnectionError):
        writer.write(
            f"{head}\r\nHost: {server.url[7:]}\r\nAuthorization: Bearer {KEY}\r\n\r\n".encode()
        )
        for piece in pieces(said):
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(0)
    return said, listening, writer


def post(server, path, header):
    line = f"POST {path.format(id=server.bystander)} HTTP/1.1"
    return f"{line}\r\nContent-Type: {POSTS[path]}\r\n{header}"


async def test_a_body_with_no_length_and_no_end(server):
    def pieces(said):
        for piece in [FIELD, *[b" " * MB] * 64]:
            if said:
                return
            yield b"%x\r\n%s\r\n" % (len(piece), piece)

    for path in POSTS:
        with capped(64):
            said, listening, writer = await flood(
                server, post(server, path, "Transfer-Encoding: chunked"), pieces
            )
            writer.transport.abort()
            await listening
        assert said[9:12] == b"413", path


async def test_a_body_that_inflates(server):
    body = bomb(FIELD)
    header = f"Content-Encoding: deflate\r\nContent-Length: {len(body)}\r\nConnection: close"
    for path in POSTS:
        with capped(96, seconds=2):  # until it closes: it may go on reading after its answer
            said, listening, writer = await flood(
                server, post(server, path, header), lambda _: [body]
            )
            await listening
            writer.close()
        assert said[9:12] in (b"400", b"413", b"415"), path


async def test_json_that_is_deep_or_wide(server, http):
    paths = [path for path, kind in POSTS.items() if kind == JSON or path.endswith("say")]
    for body in (b"[" * 60_000, b'{"session":' * 5_000, b'{"a":[%s[]]}' % (b"[]," * 5 * MB)):
        for path in paths:
            with capped(96), pytest.raises(OffhookError):
                await ask(server, http, path.format(id=server.bystander), io.BytesIO(body))


@pytest.mark.parametrize("path", SOCKETS)
async def test_a_socket_message_that_is_deep_wide_endless_or_compressed(server, http, path):
    for message in ("[" * 200_000, '{"type":"x","a":[%s[]]}' % ("[]," * 5 * MB)):
        where, headers = await proven(server, http, path)
        async with http.ws_connect(server.url + where, headers=headers, compress=15) as socket:
            assert not socket.compress
            with capped(160), suppress(ConnectionError):
                await socket.send_str(message)
                await socket.send_str('{"event": "stop"}')
                await answers(socket, '"error"')

    def fragments(said):
        for number in range(160):
            yield bytes([number == 0, 0xFF]) + MB.to_bytes(8) + bytes(4) + b" " * MB

    where, headers = await proven(server, http, path)
    head = f"GET {where} HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    head += f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}=="
    head += "".join(f"\r\n{name}: {value}" for name, value in headers.items() if name not in BEARER)
    with capped(128):
        said, listening, writer = await flood(server, head, fragments)
        await asyncio.wait_for(listening, 60)
        writer.close()
    assert said[9:12] == b"101"


@pytest.mark.parametrize("status", [200, 500])
async def test_a_services_answer_that_inflates(backend, status):
    async def chat():
        async for _ in ChatEndpoint(backend.service).stream([]):
            pass

    def transcribe():
        silence = np.zeros(1, np.float32)
        return TranscriptionEndpoint(backend.service).transcribe(silence, RecogniserOptions())

    backend.headers = {"Content-Type": "text/event-stream", "Content-Encoding": "deflate"}
    backend.status = status
    for filler in (b"a", b" "):
        backend.body = bomb(b"data: ", filler)
        for use in (chat, transcribe, lambda: speak(SpeechEndpoint(backend.service))):
            with capped(32), suppress(OffhookError):  # as bytes, it may pass for noise
                await use()


def test_a_small_file_that_decodes_to_hours():
    writer = Writer(file := io.BytesIO(), "flac", 4_000)
    writer.write(np.zeros(60 * 4_000, np.float32))
    writer.close()
    frames = file.getvalue()[file.getvalue().index(b"\xff\xf8") :]
    file = io.BytesIO(file.getvalue() + frames * 600)  # ten hours, though its header says a minute
    assert len(file.getvalue()) < 8 * MB
    with capped(8), pytest.raises(OffhookError, match="at most 90 s"):
        for _ in uploads.decode(file, 90):
            pass


def test_text_that_is_hard_on_regular_expressions():
    """Each costs about as much as prose, however long it goes on."""

    def seconds(piece):
        text, start = piece * (2_000 // len(piece)), time.thread_time()
        for step in (Script(language("en")), Splitter("clause")):
            step.feed(text + "\0")
            step.flush()
        return time.thread_time() - start

    prose = seconds("On May 5 it cost $3.50, which is fine. ")
    pieces = [
        *"1a. \n*_`[(<&#|-$@\\~雨",
        "1,",
        "1.",
        "1 ",
        "1-",
        "1/",
        "1:",
        "a.",
        "a-",
        "a@",
        "a.a@",
    ]
    pieces += [
        "[a](",
        "![",
        "<a ",
        "**a",
        "- ",
        "> ",
        "&#1",
        "www.",
        "http://",
        "Dr. ",
        "$1",
        "+1 (",
    ]
    slow = {piece: took for piece in pieces if (took := seconds(piece)) > 30 * max(prose, 0.01)}
    assert not slow
