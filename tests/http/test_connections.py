"""The bounds on open connections."""

import asyncio
import socket
import subprocess
import sys

import aiohttp
import pytest
from yarl import URL

from offhook.core.settings import Settings
from offhook.server.server import Server
from tests.support.access import KEY, pem  # noqa: F401
from tests.support.light import light_engines, parrot

# ruff: noqa: F811

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
STALLED = b"POST /v1/tokens HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"


class Listener(socket.socket):
    """On loopback, but reports the peer that a test asks for."""

    peer = "203.0.113.7"

    def accept(self):
        connection, _ = super().accept()
        self.accepted.set()
        return connection, (self.peer, 1024)


@pytest.fixture
async def crowded():
    """Starts a server, and gives a way to connect to it from any address."""
    servers, writers = [], []

    async def start(**settings):
        listener = Listener()
        listener.bind(("127.0.0.1", 0))
        servers.append(Server(parrot, Settings(port=0, **settings), light_engines()))
        await servers[-1].start(lambda *_: listener)

        async def connect(peer, sent=b""):
            listener.peer, listener.accepted = peer, asyncio.Event()
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writers.append(writer)
            await listener.accepted.wait()
            writer.write(sent)
            return reader, writer

        return connect

    yield start
    for writer in writers:
        writer.close()
    for server in servers:
        await server.stop()


async def closed(connection):
    try:
        return await asyncio.wait_for(connection[0].read(), 10) == b""
    except ConnectionError:
        return True


async def status(connection, sent=b""):
    connection[1].write(sent)
    return int((await connection[0].readuntil(b"\r\n\r\n")).partition(b"HTTP/1.1")[2].split()[0])


async def busy(connect, peer, headers=b""):
    connection = await connect(peer, STALLED + headers + b"Expect: 100-continue\r\n\r\n")
    assert await status(connection) == 100
    return connection


async def test_an_address_that_hoards_connections_loses_only_its_own(crowded):
    connect = await crowded(calls_per_address=1)
    bystander = await connect("203.0.113.8")
    local = [await connect("127.0.0.1") for _ in range(12)]
    hoard = [await connect(f"2001:db8::{n + 1}") for n in range(12)]
    for connection in hoard[:4]:
        assert await closed(connection)
    for connection in (bystander, *local, *hoard[4:]):
        assert await status(connection, HEALTH) == 200


async def test_connections_that_never_shake_hands_count_too(crowded, pem):
    connect = await crowded(calls_per_address=1, tls_cert=pem / "both")
    hoard = [await connect("203.0.113.7") for _ in range(9)]
    assert await closed(hoard[0]) and not hoard[1][0].at_eof()


async def test_a_full_server_drops_an_idle_connection_and_never_a_request(crowded):
    connect = await crowded(max_connections=3)
    working, idle = await busy(connect, "127.0.0.1"), await connect("127.0.0.1")
    others = [await busy(connect, "127.0.0.1") for _ in range(2)]
    assert await closed(idle)
    assert await closed(await connect("127.0.0.1"))
    assert await status(working, b"{}") == 200
    assert await status(await connect("127.0.0.1"), HEALTH) == 200
    for connection in others:
        assert await status(connection, b"{}") == 200


async def test_a_proxys_connections_count_under_its_clients(crowded):
    connect = await crowded(calls_per_address=1, public_without_key=True)
    named = b"X-Forwarded-For: 203.0.113.%d\r\n"
    connections = [await busy(connect, "10.0.0.2", named % n) for n in [*range(1, 12), *[99] * 8]]
    assert await status(await connect("10.0.0.2", STALLED + named % 99 + b"\r\n")) == 429
    for connection in connections:
        assert await status(connection, b"{}") == 200


async def test_a_holder_of_the_key_may_have_many_connections(crowded):
    connect = await crowded(calls_per_address=1, api_key=KEY)
    key = f"Authorization: Bearer {KEY}\r\n".encode()
    for connection in [await busy(connect, "203.0.113.7", key) for _ in range(12)]:
        assert await status(connection, b"{}") == 200


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
async def test_connections_leave_the_calls_their_descriptors():
    program = """
import resource, offhook
from tests.support.light import light_engines, parrot
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128))
e = light_engines()
offhook.serve(parrot, recogniser=e.recogniser, synthesizer=e.synthesizer, chat=e.chat, port=0)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    server = await asyncio.create_subprocess_exec(sys.executable, "-c", program, **pipes)
    connections = []
    try:
        url = URL((await server.stdout.readline()).split()[-1].decode())
        connections += [await asyncio.open_connection(url.host, url.port) for _ in range(300)]
        async with aiohttp.ClientSession() as http, http.ws_connect(url / "v1/realtime") as call:
            assert (await call.receive_json())["type"] == "session.created"
    finally:
        for _, writer in connections:
            writer.close()
        server.terminate()
        log = (await server.communicate())[1].decode()
    assert "allows 64 connections" in log and "cannot accept" not in log
