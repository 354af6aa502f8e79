"""Which addresses a call may use, and the servers that callers are told of."""

import asyncio
import gc
import socket

import psutil
import pytest

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.signaling import ice, offer
from offhook.transports import rtc
from tests.support.light import parrot
from tests.support.webrtc import SDP, all_ended, ask, offer_of, peer  # noqa: F401

# ruff: noqa: F811

INSIDE = """127.0.0.1 127.8.9.1 0.0.0.0 169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16
192.0.0.192 10.1.2.3 172.17.0.1 192.168.1.1 224.0.0.251 255.255.255.255 ::1 :: fe80::1 fe80::1%eth0
fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe 2001:db8::1%lo localhost
2130706433 0x7f.1 0177.0.0.1 printer.local 198.51.100.1"""


async def test_an_offer_can_aim_the_server_only_at_the_internet(peer, monkeypatch):
    """Only read: nothing is sent. The last of `INSIDE` plays the server's own address."""
    monkeypatch.setattr(rtc, "host_addresses", lambda: ["198.51.100.1"])
    places = [f"{address} 5000" for address in INSIDE.split()]
    places += ["203.0.113.9 53", "203.0.113.9 5000", "2001:db8::1 5000"]
    lines = [f"a=candidate:1 1 udp 1 {place} typ host" for place in places]
    sdp = (await offer_of(peer) + "\r\n".join(lines)).encode()
    for host, expected in [
        ("0.0.0.0", lines[-2:]),
        ("::", lines[-2:]),
        ("198.51.100.1", lines[-2:]),
        ("127.0.0.1", []),
    ]:
        kept = offer.read(sdp, host).sdp.splitlines()
        assert [line for line in kept if "candidate" in line] == expected


def test_media_leaves_loopback_only_for_a_server_that_is_told_of_a_nat():
    assert ice.media_host(Settings(), "127.0.0.1") == "127.0.0.1"
    assert ice.media_host(Settings(public_ip="203.0.113.9"), "127.0.0.1") == "0.0.0.0"
    assert ice.media_host(Settings(public_ip="203.0.113.9"), "10.0.0.2") == "10.0.0.2"


@pytest.mark.parametrize("half", [{"turn_url": "turn:127.0.0.1"}, {"turn_secret": "s"}])
async def test_half_of_the_turn_settings_is_an_error(light, half):
    with pytest.raises(OffhookError, match="--turn-url and --turn-secret"):
        await light(**half)


async def test_the_list_needs_a_key_or_a_token_and_holds_no_secret(light, http):
    assert await (await http.get((await light()).url + "/v1/ice")).json() == {"iceServers": []}
    urls = ["turn:127.0.0.1", "turns:127.0.0.1:443"]
    flags = {"stun_url": "stun:127.0.0.1", "turn_url": ", ".join(urls), "turn_secret": "hush hush"}
    url, names = (await light(api_key="k", **flags)).url, set()
    assert (await http.get(url + "/v1/ice")).status == 401
    issued = await http.post(url + "/v1/tokens", headers={"Authorization": "Bearer k"})
    for bearer in ("k", (await issued.json())["token"]):
        response = await http.get(url + "/v1/ice", headers={"Authorization": f"Bearer {bearer}"})
        stun, turn = (await response.json())["iceServers"]
        assert stun == {"urls": ["stun:127.0.0.1"]} and turn["urls"] == urls
        assert response.headers["Cache-Control"] == "no-store"
        assert "hush hush" not in await response.text()
        names.add(turn["username"])
    assert len(names) == 2


def udp_sockets():
    return len(psutil.Process().net_connections("udp"))


async def test_silent_stun_and_turn_servers_do_not_stop_a_call(light, monkeypatch, caplog):
    monkeypatch.setattr(rtc, "host_addresses", list)
    monkeypatch.setattr(rtc, "TURN_WAIT", 0.2)
    with socket.socket(type=socket.SOCK_DGRAM) as stub:
        stub.bind(("127.0.0.1", 0))
        at, before = f"127.0.0.1:{stub.getsockname()[1]}", udp_sockets()
        server = await light(stun_url=f"stun:{at}", turn_url=f"turn:{at}", turn_secret="s")
        async with Caller(server.url) as caller:
            assert await ask(caller, "hi") == "You said hi"
        await all_ended(server)
        assert udp_sockets() == before
    assert "the STUN server is of no use" in caplog.text


async def test_offers_that_come_to_nothing_give_their_port_back(
    light, http, peer, unused_udp_port, caplog
):
    started = []

    def on_start(call):
        started.append(call)
        if "stranger" in call.metadata:
            raise offhook.Rejected("members only")

    async def post(query="", change=("", "")):
        data = sdp.replace(*change)
        return (await http.post(f"{server.url}/v1/calls{query}", data=data, headers=SDP)).status

    ports = f"{unused_udp_port}-{unused_udp_port}"
    server = await light(offhook.App(parrot, on_start=on_start), udp_ports=ports, connect_timeout=1)
    sdp = await offer_of(peer)
    before = udp_sockets()
    assert await post("?stranger") == 403
    assert await post(change=("ice-ufrag", "x")) == 400
    assert await post() == 201
    await all_ended(server)
    assert udp_sockets() == before
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", unused_udp_port))
        assert await post() == 503
    assert len(started) == 2 and not server.calls  # a full range starts no call
    assert await post() == 201
    await all_ended(server)
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_client_that_leaves_before_the_answer_gives_its_port_back(light, http, peer):
    entered = asyncio.Event()

    async def on_start(call):
        entered.set()
        await asyncio.Event().wait()

    server, sdp = await light(offhook.App(parrot, on_start=on_start)), await offer_of(peer)
    before = udp_sockets()
    posting = asyncio.ensure_future(http.post(server.url + "/v1/calls", data=sdp, headers=SDP))
    await entered.wait()
    assert udp_sockets() == before + 1
    posting.cancel()
    async with asyncio.timeout(20):
        while udp_sockets() > before:
            await asyncio.sleep(0.02)
    assert not server.calls
