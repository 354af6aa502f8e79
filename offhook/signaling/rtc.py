"""Every use of the private parts of aiortc and aioice. `tests/test_rtc.py` notices if they move."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import aioice.ice
from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpReceiver,
    RTCSessionDescription,
)
from aiortc.rtp import RtpPacket

from offhook.core.errors import OffhookError
from offhook.media.codecs import CODECS
from offhook.media.inbound import Packet

STUN_WAIT = 0.5  # aioice would wait 5 s for a server that does not answer

_ports: contextvars.ContextVar[range | None] = contextvars.ContextVar("ports", default=None)


class NoFreePort(OffhookError):
    pass


def host_addresses() -> list[str]:
    """This machine's addresses, loopback aside."""
    return aioice.ice.get_host_addresses(use_ipv4=True, use_ipv6=True)


class _Peer(RTCPeerConnection):
    def __init__(self, configuration: RTCConfiguration, addresses: Sequence[str]) -> None:
        super().__init__(configuration)
        self._addresses = list(addresses)

    async def setLocalDescription(
        self, sessionDescription: RTCSessionDescription | None = None
    ) -> None:
        for transport in self._RTCPeerConnection__iceTransports:  # type: ignore[attr-defined]
            self._steer(transport._connection)
        await super().setLocalDescription(sessionDescription)

    def _steer(self, connection: Any) -> None:
        async def gather(component: int, addresses: list[str]) -> list[aioice.Candidate]:
            original: Any = aioice.Connection.get_component_candidates
            return list(await original(connection, component, self._addresses, STUN_WAIT))

        connection.get_component_candidates = gather


def new_peer(
    addresses: Sequence[str], ice_servers: Sequence[RTCIceServer] = ()
) -> RTCPeerConnection:
    """A peer that binds to these addresses alone, and asks no STUN server unless given one."""
    configuration = RTCConfiguration(list(ice_servers), bundlePolicy=RTCBundlePolicy.MAX_BUNDLE)
    return _Peer(configuration, addresses)


class _Tap:
    """Stands where the receiver's jitter buffer was, and passes nothing on to its decoder."""

    def __init__(self, receiver: Any, on_packet: Callable[[Packet], None]) -> None:
        self._receiver = receiver
        self._on_packet = on_packet

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[Any]]:
        codec = self._receiver._RTCRtpReceiver__codecs[packet.payload_type].name.lower()
        if codec in CODECS:
            self._on_packet(Packet(codec, packet.sequence_number, packet.timestamp, packet.payload))
        return False, []


def tap(receiver: RTCRtpReceiver, on_packet: Callable[[Packet], None]) -> None:
    """Hand over each RTP packet as it arrives. The receiver's track then yields nothing."""
    vars(receiver)["_RTCRtpReceiver__jitter_buffer"] = _Tap(receiver, on_packet)


async def close(peer: RTCPeerConnection) -> None:
    """Close for good, even when cancelled: a half-closed peer's thread would block exit."""
    await asyncio.shield(peer.close())
