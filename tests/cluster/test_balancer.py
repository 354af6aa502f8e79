"""The shipped `haproxy.cfg` in a real HAProxy, before nodes that share nothing, as on two machines.

All traffic is on loopback. A client gives the address that it stands for by the PROXY protocol.
"""

import asyncio
import base64
import re
import socket
import time
from contextlib import suppress
from importlib.resources import files
from urllib.parse import urlencode

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from offhook.client.webrtc import Caller
from offhook.cluster.balancer import program
from offhook.core.errors import OffhookError
from tests.support.cluster import AUTH, KEY, needs_haproxy

pytestmark = needs_haproxy
STRANGER = "203.0.113.7"
MOST_CONNECTIONS = 3


class Balancer:
    def __init__(self, plain, proxied):
        self.url = f"http://127.0.0.1:{plain}"
        self.port = proxied

    async def connect(self, address):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        kind, own = ("TCP6", "::1") if ":" in address else ("TCP4", "127.0.0.1")
        writer.write(f"PROXY {kind} {address} {own} 1 1\r\n".encode())
        return reader, writer

    async def ask(self, address, request, *headers, connection=None):
        """The status, or None if the connection was closed."""
        reader, writer = connection or await self.connect(address)
        lines = [f"{request} HTTP/1.1", "Host: localhost", *headers, "", ""]
        writer.write("\r\n".join(lines).encode())
        line = b""
        with suppress(ConnectionError):
            line = await reader.readline()
        if not connection:
            writer.close()
        return int(line.split()[1]) if line else None


@pytest.fixture
async def balanced(light, tmp_path, http):
    processes = []

    async def balanced(**settings):
        text = (files("offhook.cluster") / "haproxy.cfg").read_text()
        for n in (1, 2):
            node = await light(node=f"n{n}", token_dir=tmp_path / f"n{n}", **settings)
            text = text.replace(f"127.0.0.1:800{n}", node.url.removeprefix("http://"))
        with (
            socket.create_server(("127.0.0.1", 0)) as plain,
            socket.create_server(("127.0.0.1", 0)) as proxied,
        ):
            binds = f"bind fd@{plain.fileno()}\n    bind fd@{proxied.fileno()} accept-proxy"
            text = re.sub(r"bind .*:8000.*", binds, text).replace("4096", str(MOST_CONNECTIONS))
            (tmp_path / "haproxy.cfg").write_text(text)
            command = program(), "-db", "-f", tmp_path / "haproxy.cfg"
            inherited = [plain.fileno(), proxied.fileno()]
            processes.append(await asyncio.create_subprocess_exec(*command, pass_fds=inherited))
            balancer = Balancer(plain.getsockname()[1], proxied.getsockname()[1])
        assert (await http.get(balancer.url + "/readyz")).status == 200
        return balancer

    yield balanced
    for process in processes:
        process.kill()
        await process.wait()


async def test_one_nodes_answer_does_not_pass_for_the_whole(balanced, http):
    url = (await balanced(api_key=KEY)).url
    for path in ("/v1/calls", "/metrics"):
        response = await http.get(url + path, headers=AUTH)
        assert response.status == 400 and "?node=" in (await response.json())["error"]["message"]
        assert (await http.get(f"{url}{path}?node=n2", headers=AUTH)).status == 200


async def test_keyless_nodes_serve_this_machine_alone(balanced):
    balancer, request = await balanced(), "GET /v1/calls?node=n1"
    for local in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        assert await balancer.ask(local, request) == 200
    assert await balancer.ask("127.0.0.1", request, f"X-Forwarded-For: {STRANGER}") == 403
    for address in (STRANGER, "10.0.0.9", "2001:db8::1"):
        assert await balancer.ask(address, request) == 403
        for lie in ("X-Forwarded-For: 127.0.0.1", "Connection: X-Forwarded-For"):
            assert await balancer.ask(address, request, lie) == 403


async def test_nodes_count_a_client_by_its_true_address(balanced):
    balancer, request = await balanced(api_key=KEY), "GET /v1/calls?node=n1"
    wrong, statuses = "Authorization: Bearer wrong", []
    while 429 not in statuses:
        lie = f"X-Forwarded-For: 198.51.100.{len(statuses)}"
        statuses.append(await balancer.ask(STRANGER, request, f"{wrong}{len(statuses)}", lie))
        assert len(statuses) < 200
    assert await balancer.ask("203.0.113.8", request, wrong) == 401


async def test_one_stranger_cannot_take_every_connection(balanced):
    balancer, held = await balanced(api_key=KEY), []
    for address, last in [(STRANGER, None), ("2001:db8::{}", None), ("10.0.0.9", 200)]:
        statuses = []
        for n in range(MOST_CONNECTIONS + 1):
            held.append(await balancer.connect(address.format(n)))
            statuses.append(await balancer.ask(None, "GET /healthz", connection=held[-1]))
        assert statuses == [200] * MOST_CONNECTIONS + [last]
    assert await balancer.ask("203.0.113.8", "GET /healthz") == 200
    for _, writer in held:
        writer.close()


async def test_a_token_starts_one_call_among_all_nodes(balanced, http):
    async def call(token):
        with suppress(OffhookError):
            async with Caller(url, token):
                return True
        return False

    async def new_token():
        return (await (await http.post(url + "/v1/tokens", headers=AUTH)).json())["token"]

    url = (await balanced(api_key=KEY)).url
    token = await new_token()
    assert (
        await http.post(url + "/v1/calls", headers={"Authorization": f"Bearer {token}"})
    ).status == 415
    assert await call(token)  # a refusal has not spent it
    for again in (token, token, token + "=", token + "="):
        assert not await call(again)
    token = await new_token()
    assert sum(await asyncio.gather(*(call(token) for _ in range(4)))) <= 1
    assert await call(KEY) and await call(KEY)


async def test_a_client_secret_opens_one_session_however_it_is_sent(balanced, http):
    async def connect(**how):
        try:
            async with http.ws_connect(url + "/v1/realtime", **how) as session:
                return (await session.receive_json())["type"]
        except aiohttp.WSServerHandshakeError as refusal:
            return refusal.status

    url = (await balanced(api_key=KEY)).url
    for first in (0, 1):
        made = await http.post(url + "/v1/realtime/client_secrets", json={}, headers=AUTH)
        secret = (await made.json())["value"]
        protocols = ["realtime", f"openai-insecure-api-key.{secret}", "openai-project.a.b"]
        ways = [
            {"headers": {"Authorization": f"Bearer {secret}"}},
            {"protocols": protocols},
            {"protocols": protocols, "headers": {"Authorization": "Basic a.b.c"}},
        ]
        assert await connect(**ways[first]) == "session.created"
        for way in ways:
            assert [await connect(**way), await connect(**way)] == [401, 401]


async def test_a_telnyx_webhook_cannot_be_replayed_to_another_node(balanced, http):
    async def post(signature):
        headers = {"Telnyx-Signature-Ed25519": signature, "Telnyx-Timestamp": now}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return (await http.post(url + "/v1/telnyx/voice", data=body, headers=headers)).status

    telnyx, now, body = Ed25519PrivateKey.generate(), str(int(time.time())), urlencode({"To": "1"})
    public = base64.b64encode(telnyx.public_key().public_bytes_raw()).decode()
    url = (await balanced(api_key=KEY, telnyx_public_key=public)).url
    signature = base64.b64encode(telnyx.sign(f"{now}|{body}".encode())).decode()
    assert await post(signature) == 200
    for again in (signature, signature, f"!{signature}", f"!{signature}"):
        assert await post(again) == 403


async def test_a_proxy_that_adds_no_header_does_not_make_a_request_local(balanced):
    """These are the bytes that a bare `proxy_pass` in nginx sends."""
    balancer = await balanced()
    reader, writer = await balancer.connect("127.0.0.1")
    writer.write(b"GET /v1/calls?node=n1 HTTP/1.0\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
    answer = await reader.read()
    writer.close()
    assert answer.split()[1] == b"403" and b"through a proxy" in answer
