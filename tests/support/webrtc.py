"""Peers and offers for tests that call over WebRTC."""

import asyncio

import pytest

from offhook.transports import rtc

SDP = {"Content-Type": "application/sdp"}


@pytest.fixture
async def peer():
    peer = rtc.Peer(["127.0.0.1"])
    yield peer
    await peer.close()


async def offer_of(peer, audio=True):
    if audio:
        peer.addTransceiver("audio")
    peer.createDataChannel("events")
    await peer.setLocalDescription()
    return peer.localDescription.sdp


async def all_ended(server):
    await asyncio.gather(*server.manager._tasks)
    assert not server.calls


async def ask(caller, text):
    caller.send({"type": "text", "text": text})
    return (await caller.next("reply"))["text"]


def parts(peer):
    audio = peer.getTransceivers()[0]
    dtls = audio.sender.transport
    return audio.sender, audio.receiver, dtls, dtls.transport._connection


def cut(peer):
    """From now on this peer's network loses every datagram. Returns what mends it."""
    protocols = list(parts(peer)[3]._protocols)
    for protocol in protocols:
        protocol.datagram_received = protocol.transport.sendto = lambda *_: None

    def mend():
        for protocol in protocols:
            del protocol.datagram_received, protocol.transport.sendto

    return mend


def server_peer(server):
    (session,) = server.calls.values()
    return session.line.control._peer
