"""What `transports/rtc.py` takes from inside aiortc, and calls that end badly."""

import asyncio
import gc
import itertools
import threading

import aioice.ice
import aioice.stun
import pytest
from aiortc import RTCSessionDescription

from offhook.client.webrtc import Caller
from offhook.http import rate_limit
from offhook.transports import rtc
from tests.support.webrtc import SDP, all_ended, ask, cut, parts, peer, server_peer  # noqa: F401

# ruff: noqa: F811


async def test_the_private_parts_are_where_they_were(peer):
    peer.addTransceiver("audio")
    await peer.setLocalDescription()
    sender, receiver, dtls, connection = parts(peer)
    used = [
        (peer, "__iceTransports __dtlsTransports"),
        (sender, "_ssrc _enabled __codec __packet_count __octet_count"),
        (sender, "__rtp_clock_rate __rtp_timestamp __rtp_time"),
        (receiver, "_run_rtcp __started __stopped __rtcp_task __codecs __remote_streams"),
        (dtls, "_state _send_data _rx_srtp _tx_srtp _rtp_router"),
        (connection, "data_received _nominated _protocols _pair_request build_request"),
        (connection._protocols[0].transport, "max_size"),
    ]
    for owner, names in used:
        kind = "RTCPeerConnection" if owner is peer else type(owner).__name__
        for name in names.split():
            private = f"_{kind}{name}" if name.startswith("__") else name
            assert hasattr(owner, private), f"{kind}.{name} has moved: update transports/rtc.py"


async def test_messages_past_the_rate_get_an_error_and_the_call_goes_on(light, monkeypatch):
    monkeypatch.setattr(rate_limit, "messages", lambda: rate_limit.RateLimit("messages", 1e-6, 2))
    async with Caller((await light()).url) as caller:
        for message in ({"type": "app", "data": 1}, {"type": "text", "text": "hi"}, "one more"):
            caller.send(message)
        assert "too many messages" in (await caller.next("error"))["message"]
        assert (await caller.next("reply"))["text"] == "You said hi"


async def test_reports_count_the_packets_of_both_ways_and_no_thread_is_started(light):
    server, threads = await light(), set(threading.enumerate())
    async with Caller(server.url) as caller, asyncio.timeout(20):
        stats = {}
        while not {"remote-outbound-rtp", "remote-inbound-rtp"} <= stats.keys():
            await asyncio.sleep(0.1)
            stats = {each.type: each for each in (await caller._peer.getStats()).values()}
        assert not [t for t in set(threading.enumerate()) - threads if "decoder" in t.name]
    assert 0 < stats["remote-outbound-rtp"].packetsSent <= len(caller.packets) + 5
    assert stats["remote-inbound-rtp"].packetsLost == stats["inbound-rtp"].packetsLost == 0


async def test_damaged_datagrams_do_no_harm(light):
    server = await light()
    async with Caller(server.url) as caller:
        for junk in (b"\x80", b"\x80\x60" + bytes(40), b"\x80\x60" + bytes(4000), b"\xff" * 30):
            caller._sender.post(junk)
        assert await ask(caller, "hi") == "You said hi"


async def test_an_event_sent_as_the_peer_closes_leaves_no_traceback(light, caplog):
    server = await light()
    async with Caller(server.url) as caller:
        dtls = parts(caller._peer)[2]
        caller.send({"type": "text", "text": "hi"})  # sent by a task that has not yet run
        dtls._set_state(type(dtls._state).CLOSED)
        await asyncio.sleep(0)
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_ping_that_outlasts_its_peer_leaves_no_traceback(light, monkeypatch, caplog):
    server = await light()
    async with Caller(server.url) as caller, asyncio.timeout(20):
        monkeypatch.setattr(aioice.stun, "RETRY_RTO", 0.01)
        cut(server_peer(server))
        ping = asyncio.create_task(caller._peer.ping(3600))
        await asyncio.sleep(0)
        await caller._peer.close()
        await ping  # which ends with its last try
    assert "Exception in callback" not in caplog.text


async def test_a_caller_who_vanishes_is_dropped(light):
    server = await light()
    server.manager.limits.webrtc_silence = 1.0
    async with Caller(server.url) as caller, asyncio.timeout(20):
        (session,) = server.calls.values()
        for protocol in parts(caller._peer)[3]._protocols:
            protocol.transport.sendto = lambda *_: None
        await all_ended(server)
    assert session.call.end_reason == "dropped"


@pytest.mark.parametrize("direction", ["sendrecv", "recvonly"])
async def test_a_caller_who_sends_no_audio_stays(light, http, peer, monkeypatch, direction):
    monkeypatch.setattr(aioice.ice, "CONSENT_INTERVAL", 0.2)
    server, packets = await light(), asyncio.Queue()
    server.manager.limits.webrtc_silence = 0.6
    rtc.Tap(peer.addTransceiver("audio", direction).receiver, packets.put_nowait)
    await peer.setLocalDescription()
    offer = peer.localDescription.sdp
    response = await http.post(server.url + "/v1/calls", data=offer, headers=SDP)
    await peer.setRemoteDescription(RTCSessionDescription(await response.text(), "answer"))
    async with asyncio.timeout(20):
        first = (await packets.get()).timestamp
        while ((await packets.get()).timestamp - first) % 2**32 < 1.5 * 48_000:
            pass
    assert len(server.calls) == 1


async def test_one_call_failing_on_the_beat_leaves_the_others_theirs(light):
    server = await light()
    async with Caller(server.url) as one, Caller(server.url) as two:
        next(iter(server.calls.values())).pull_frame = lambda: 1 / 0
        assert "(error)" in await one.closed()
        assert await ask(two, "hi") == "You said hi"


async def test_silence_is_left_out_and_the_timestamps_run_on(light):
    class Noting(Caller):
        def _on_packet(self, packet):
            packets.append(packet)
            super()._on_packet(packet)

    packets = []
    async with Noting((await light()).url, record=True) as caller, asyncio.timeout(20):
        while sum(len(packet.payload) == 1 for packet in packets) < 3:
            await asyncio.sleep(0.1)
        assert await ask(caller, "hi") == "You said hi"
        steps = [
            (b.sequence - a.sequence, b.timestamp - a.timestamp)
            for a, b in itertools.pairwise(packets)
        ]
        assert {numbers for numbers, _ in steps} == {1}
        assert max(ticks % 2**32 for _, ticks in steps) == 20 * 960
        assert len(caller.audio) == sum(ticks % 2**32 for _, ticks in steps) + 960


async def test_reported_loss_turns_error_correction_on(light):
    class Lossy(Caller):
        def _on_packet(self, packet):
            modes.append("celt" if packet.payload[0] >> 3 >= 16 else "silk")

    async def talkative(call, said):
        yield "Word " * 100

    modes = []
    async with Lossy((await light(talkative)).url) as caller, asyncio.timeout(30):
        caller.send({"type": "text", "text": "hi"})
        await caller.next("word")
        connection, count = parts(caller._peer)[3], itertools.count()
        receive = connection.data_received
        assert set(modes) == {"celt"}
        connection.data_received = lambda *datagram: next(count) % 4 and receive(*datagram)
        while "silk" not in modes:
            await asyncio.sleep(0.1)
