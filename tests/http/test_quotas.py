"""What one address may hold, and the bounds on open connections."""

import asyncio
import socket
import subprocess
import sys

import aiohttp
import pytest
from yarl import URL

from offhook.core.settings import Settings
from offhook.http import connections, quotas
from offhook.http.clients import Client
from offhook.http.errors import Refusal
from offhook.server.server import Server
from tests.support.access import KEY, bearer, dial, issued, pem  # noqa: F401
from tests.support.light import light_engines, parrot

# ruff: noqa: F811

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
STALLED = b"POST /v1/tokens HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"


def via(address):
    return {"X-Forwarded-For": address}


async def test_an_address_has_only_so_many_calls_at_once(light, http, dial):
    server = await light(public_without_key=True, calls_per_address=3)
    async with http.ws_connect(server.url + "/v1/realtime", headers=via("2001:db8::1")):
        same = [via(f"2001:db8::{n}") for n in range(2, 7)]
        answers = await asyncio.gather(*(dial(server, headers=each) for each in same))
        assert sorted(each.status for each in answers) == [201, 201, 429, 429, 429]
        speech = await http.post(server.url + "/v1/audio/speech", json={}, headers=same[0])
        assert speech.status == 429 and "--calls-per-address" in await speech.text()
        assert (await dial(server, headers=via("2001:db8:0:1::1"))).status == 201
        await http.delete(server.url + next(a for a in answers if a.ok).headers["Location"])
        assert (await dial(server, headers=same[0])).status == 201


async def test_tokens_count_but_the_key_this_machine_and_carriers_do_not(light, http, dial):
    server, office = await light(api_key=KEY, calls_per_address=1), via("203.0.113.7")
    first, second = await issued(http, server), await issued(http, server)
    assert [(await dial(server, t, headers=office)).status for t in (first, second)] == [201, 429]
    assert (await dial(server, second, headers=via("203.0.113.8"))).status == 201
    for _ in range(3):
        assert (await dial(server, KEY, headers=office)).status == 201
        assert (await dial(server, await issued(http, server))).status == 201
    server = await light(
        calls_per_address=1, telnyx_stream_token=KEY, telnyx_api_key="k", telnyx_api_url=server.url
    )
    url, proof = server.url + "/v1/telnyx/stream", office | {"x-telnyx-streaming-auth-token": KEY}
    streams = [await http.ws_connect(url, headers=proof) for _ in range(connections.FOR_A_CALL + 1)]
    await asyncio.gather(*(stream.close() for stream in streams))


def test_an_address_starts_calls_only_so_fast():
    now = 0.0
    limits = quotas.Quotas(5, {}, lambda: now)

    def started(address):
        for count in range(100):
            try:
                with limits.slot(Client(False, address), is_call=True):
                    pass
            except Refusal as refusal:
                assert (refusal.status, refusal.retry_after) == (429, 2)
                return count

    assert [started("a"), started("a"), started("b"), started(None)] == [10, 0, 10, None]
    now = 10.0
    assert started("a") == 5


def test_guesses_are_slowed_but_an_outdated_key_is_no_guess():
    now = 0.0
    limits = quotas.Quotas(5, {}, lambda: now)
    for n in range(100):
        limits.guessed("outdated", "the old key")
        limits.guessed("guesser", str(n))
    limits.check_guesses("outdated")
    with pytest.raises(Refusal, match="too many wrong keys"):
        limits.check_guesses("guesser")
    now = 1.0
    limits.check_guesses("guesser")
    limits.guessed("guesser", "another")
    for n in range(quotas.MAX_ADDRESSES):
        with pytest.raises(Refusal):
            limits.check_guesses("guesser")
        limits.guessed(str(n), "wrong")
    limits.check_guesses("guesser")  # forgotten, so that memory is bounded


async def test_a_short_key_cannot_be_guessed_fast_even_from_this_machine(light, http):
    """Any site's page can try keys on a WebSocket to localhost."""
    url, statuses = (await light(api_key="short")).url + "/v1/calls", []
    for n in range(3 * quotas.GUESSES):
        statuses.append((await http.get(url, headers=bearer(f"guess {n}"))).status)
    assert statuses[: quotas.GUESSES] == [401] * quotas.GUESSES and 429 in statuses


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
