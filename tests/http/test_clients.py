"""A request that came through a proxy is not local, and is counted under its true address."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from aiohttp.test_utils import make_mocked_request
from yarl import URL

import offhook
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http import access, clients
from tests.support.access import KEY, OPEN, bearer, dial, issued, walk  # noqa: F401
from tests.support.light import parrot

# ruff: noqa: F811

STRANGER = {"X-Forwarded-For": "203.0.113.7"}
SIGNS = [
    STRANGER,
    {"x-forwarded-for": "127.0.0.1"},
    {"X-Forwarded-For": ""},
    {"Forwarded": "for=203.0.113.7;proto=https"},
    {"X-Forwarded-Host": "a.example"},
    {"X-Forwarded-Proto": "https"},
    {"X-Real-IP": "203.0.113.7"},
    {"Via": "1.1 Caddy"},
    {"CF-Connecting-IP": "203.0.113.7"},
    {"True-Client-IP": "203.0.113.7"},
    {"Tailscale-Funnel-Request": "?1"},
    {"X-Envoy-External-Address": "203.0.113.7"},
    {"Host": "203.0.113.1:8000"},
]


async def test_a_keyless_server_refuses_whatever_shows_that_it_was_forwarded(light, http):
    server = await light()
    for headers in SIGNS:
        for (method, path), status in (await walk(http, server, headers)).items():
            assert status == (200 if path in OPEN else 403), (headers, method, path)
    for headers in (STRANGER, {**STRANGER, "Host": "a.ngrok.example"}):
        refused = await http.get(server.url + "/v1/calls", headers=headers)
        assert "set --api-key, or pass --public-without-key" in await refused.text()
    assert (await http.get(server.url + "/v1/calls")).ok  # on the same connection


async def test_a_key_a_token_or_the_flag_lets_a_forwarded_call_in(light, http, dial):
    assert (await dial(await light(api_key=KEY), KEY, headers=STRANGER)).status == 201
    assert (await dial(await light(public_without_key=True), headers=STRANGER)).status == 201
    keyless = await light()
    assert (await dial(keyless, await issued(http, keyless), headers=STRANGER)).status == 201


async def test_a_public_keyless_server_lists_a_stranger_only_its_own_calls(light, http, dial):
    async def listed(server, headers):
        calls = await (await http.get(server.url + "/v1/calls", headers=headers)).json()
        return [call["metadata"]["n"] for call in calls["data"]]

    public, keyed = await light(public_without_key=True), await light(api_key=KEY)
    for n, headers in enumerate([{}, STRANGER, {"X-Forwarded-For": "203.0.113.8"}]):
        for server in (public, keyed):
            await dial(server, KEY, f"/v1/calls?n={n}", headers)
    assert await listed(public, STRANGER) == ["1"]
    assert await listed(public, {"Via": "1.1 proxy"}) == []
    for server, headers in [
        (public, {}),
        (public, {"X-Forwarded-For": "10.0.0.2"}),
        (keyed, STRANGER | bearer(KEY)),
    ]:
        assert await listed(server, headers) == ["0", "1", "2"]


async def test_a_short_key_works_only_on_this_machine(light, http):
    url = (await light(api_key="short")).url + "/v1/calls"
    assert (await http.get(url, headers=bearer("short"))).ok
    for headers in (*SIGNS, {"Host": "a.example"}):
        for given in ("short", "wrong"):  # alike, so that a guess learns nothing
            refused = await http.get(url, headers=bearer(given) | headers)
            assert refused.status == 403 and "32 or more" in await refused.text()


async def test_a_short_telnyx_stream_token_works_only_on_this_machine(light, http):
    short = {"telnyx_stream_token": "short", "telnyx_api_key": "k"}
    for public in ({"public_url": "https://a.example"}, {"host": "0.0.0.0", "api_key": KEY}):
        with pytest.raises(OffhookError, match="--telnyx-stream-token is short"):
            access.check_exposure(Settings(**short, **public))
        access.check_exposure(Settings(**short | {"telnyx_stream_token": KEY}, **public))
    url = (await light(**short)).url + "/v1/telnyx/stream"
    proof = {"X-Telnyx-Streaming-Auth-Token": "short"}
    for ticket in ("", "/any"):
        refused = await http.get(url + ticket, headers=proof | STRANGER)
        assert refused.status == 403 and "32 or more" in await refused.text()
    await (await http.ws_connect(url, headers=proof)).close()


@pytest.mark.parametrize("public_url", [None, "https://a.example"])
async def test_only_the_carrier_with_credentials_reaches_a_keyless_server(light, http, public_url):
    validator = pytest.importorskip("twilio.request_validator").RequestValidator("token")
    server = await light(twilio_auth_token="token", public_url=public_url)
    form = {"CallSid": "CA1"}
    signature = validator.compute_signature("https://a.example/v1/twilio/voice", form)
    tunnel = STRANGER | {"Host": "a.example", "X-Forwarded-Proto": "https"}
    signed = tunnel | {"X-Twilio-Signature": signature}
    assert (await http.post(server.url + "/v1/twilio/voice", data=form, headers=signed)).ok
    for headers in (tunnel, {"Host": "a.example"}):
        statuses = await walk(http, server, headers)
        assert {status for (_, path), status in statuses.items() if path not in OPEN} == {403}


async def test_only_a_local_client_is_told_a_whole_cause(light, http, dial):
    def on_start(call):
        raise ValueError("the password is hunter2")

    server = await light(offhook.App(parrot, on_start=on_start))
    token = await issued(http, server)
    assert "hunter2" in await (await dial(server, token)).text()
    failed = await dial(server, token, headers=STRANGER)
    assert failed.status == 500 and "hunter2" not in await failed.text()


@pytest.mark.parametrize(
    ("peer", "headers", "address"),
    [
        ("127.0.0.1", [], None),
        ("", [], None),  # a Unix socket
        ("", [("X-Forwarded-For", "8.8.8.8")], "8.8.8.8"),
        ("10.0.0.2", [], "10.0.0.2"),
        ("10.0.0.2", [("Via", "1.1 proxy")], None),
        ("8.8.8.8", [("Via", "1.1 proxy")], "8.8.8.8"),
        ("8.8.8.8", [("X-Forwarded-For", "127.0.0.1")], "8.8.8.8"),
        ("::ffff:8.8.8.8", [("X-Real-IP", "1.1.1.1")], "8.8.8.8"),
        ("127.0.0.1", [("X-Forwarded-For", "1.1.1.1, 8.8.8.8, 10.0.0.2")], "8.8.8.8"),
        ("::1", [("X-Forwarded-For", "junk"), ("X-Forwarded-For", "8.8.8.8:4711")], "8.8.8.8"),
        ("::1", [("X-Real-IP", "1.1.1.1"), ("X-Forwarded-For", "8.8.8.8")], "8.8.8.8"),
        ("::1", [("X-Real-IP", "8.8.8.8")], "8.8.8.8"),
        ("::1", [("X-Forwarded-For", "8.8.8.8, unknown")], None),
        ("::1", [("Forwarded", 'for=1.1.1.1, for="[2001:db8:0:1::9]:80"')], "2001:db8:0:1::/64"),
        (
            "::1",
            [("X-Forwarded-For", "10.0.0.1," * 5000)] * 90 + [("X-Forwarded-For", "8.8.8.8")],
            "8.8.8.8",
        ),
        ("2001:db8:0:1:ffff::1", [], "2001:db8:0:1::/64"),
        ("fe80::1%eth0", [], "fe80::/64"),
    ],
)
async def test_the_address_that_a_request_is_counted_under(peer, headers, address):
    assert (await identified(peer, headers)).address == address


async def test_only_the_listed_proxies_are_believed(light):
    named, only = [("X-Forwarded-For", "8.8.8.8")], {"trusted_proxies": "198.51.100.0/24, ::1"}
    assert (await identified("198.51.100.4", named, **only)).address == "8.8.8.8"
    assert (await identified("10.0.0.2", named, **only)).address == "10.0.0.2"
    with pytest.raises(OffhookError, match="--trusted-proxies takes addresses"):
        await light(trusted_proxies="proxy.example")


async def identified(peer, headers, **settings):
    async def handler(request):
        return clients.current()

    request = make_mocked_request("GET", "/", headers).clone(remote=peer)
    return await clients.Clients(Settings(**settings)).identify(request, handler)


HAPROXY = """
defaults
    mode http
    timeout connect 5s
    timeout client 30s
    timeout server 30s
listen front
    bind 127.0.0.1:{front} accept-proxy
    option forwardfor
    http-reuse always
    server offhook 127.0.0.1:{port}
"""
NGINX = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{front} proxy_protocol;
        location / {{ proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.0; }}
    }}
}}
"""
PROXIES = {"haproxy": (HAPROXY, ["-db", "-f"]), "nginx": (NGINX, ["-e", "stderr", "-c"])}


@pytest.fixture
def proxy(tmp_path, unused_tcp_port):
    """Puts a real proxy before a server. The PROXY protocol lets a test be any client of it."""

    async def start(name, server):
        path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        if not (program := shutil.which(name, path=path)):
            pytest.skip(f"needs {name}")
        text, flags = PROXIES[name]
        front, config = unused_tcp_port, tmp_path / name
        config.write_text(text.format(front=front, port=URL(server.url).port, folder=tmp_path))
        process = stack.enter_context(subprocess.Popen([program, *flags, config]))
        stack.callback(process.kill)
        async with asyncio.timeout(20):
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", front)) == 0:
                        break
                await asyncio.sleep(0.02)

        async def get(source, path="/v1/calls", **headers):
            reader, writer = await asyncio.open_connection("127.0.0.1", front)
            lines = [f"PROXY TCP4 {source} 127.0.0.1 1024 80", f"GET {path} HTTP/1.1"]
            headers = {"Host": "localhost", "Connection": "close", **headers}
            lines += [f"{name}: {value}" for name, value in headers.items()]
            writer.write("\r\n".join([*lines, "", ""]).encode())
            answer = await reader.read()
            writer.close()
            return int(answer.split()[1]), json.loads(answer.partition(b"\r\n\r\n")[2])

        return get

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("name", ["haproxy", "nginx"])
async def test_a_keyless_server_behind_a_real_proxy_serves_nobody(light, proxy, name):
    get = await proxy(name, await light())
    status, body = await get("203.0.113.7")
    assert status == 403 and "--api-key" in body["error"]["message"]
    assert (await get("203.0.113.7", "/readyz"))[0] == 200


async def test_behind_haproxy_a_guesser_cannot_pass_for_another_or_lock_one_out(light, proxy):
    get = await proxy("haproxy", await light(api_key=KEY))
    for n in range(200):
        lie = {"X-Forwarded-For": f"198.51.100.{n}"}
        if (status := (await get("203.0.113.7", **bearer(f"guess {n}"), **lie))[0]) != 401:
            break
    assert status == 429 and n >= 30
    assert (await get("198.51.100.1", **bearer(KEY)))[0] == 200


async def test_behind_a_proxy_that_names_no_client_a_guesser_locks_nobody_out(light, proxy):
    get = await proxy("nginx", await light(api_key=KEY))
    assert {(await get("203.0.113.7", **bearer(f"guess {n}")))[0] for n in range(60)} == {401}
    assert (await get("198.51.100.1", **bearer(KEY)))[0] == 200
