"""Every use of the private parts of aiortc and aioice. Each WebRTC test fails if they move."""

import asyncio
import contextlib
import errno
import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

import aioice.candidate
import aioice.ice
import aioice.stun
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
TURN_WAIT = 2


class NoFreePort(OffhookError):
    pass


def host_addresses() -> list[str]:
    """This machine's addresses, loopback aside."""
    return aioice.ice.get_host_addresses(use_ipv4=True, use_ipv6=True)


class _Peer(RTCPeerConnection):
    """aioice offers no choice of addresses or ports, so this peer binds the sockets itself."""

    addresses: Sequence[str] = ()
    ports: range | None = None

    async def setLocalDescription(
        self, sessionDescription: RTCSessionDescription | None = None
    ) -> None:
        for transport in self._RTCPeerConnection__iceTransports:  # type: ignore[attr-defined]
            connection = transport._connection
            connection.get_component_candidates = functools.partial(self._gather, connection)
        await super().setLocalDescription(sessionDescription)

    async def _gather(
        self, connection: aioice.Connection, component: int, addresses: list[str]
    ) -> list[aioice.Candidate]:
        bound = [await self._bind(connection, component, host) for host in self.addresses]
        sockets = [protocol for protocol in bound if protocol]
        if not sockets:
            raise NoFreePort(f"cannot bind a UDP port on {', '.join(self.addresses)}")
        reflexive, relayed = await asyncio.gather(
            asyncio.gather(*(_reflexive(each, connection.stun_server) for each in sockets)),
            aioice.Connection.get_component_candidates(connection, component, [], TURN_WAIT),
        )
        return [*(each.local_candidate for each in sockets), *filter(None, reflexive), *relayed]

    async def _bind(
        self, connection: aioice.Connection, component: int, host: str
    ) -> aioice.ice.StunProtocol | None:
        for port in random.sample(self.ports, len(self.ports)) if self.ports else [0]:
            try:
                transport, protocol = await asyncio.get_running_loop().create_datagram_endpoint(
                    lambda: aioice.ice.StunProtocol(connection), local_addr=(host, port)
                )
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                return None  # an interface that is down
            connection._protocols.append(protocol)
            protocol.local_candidate = aioice.Candidate(
                foundation=aioice.candidate.candidate_foundation("host", "udp", host),
                component=component,
                transport="udp",
                priority=aioice.candidate.candidate_priority(component, "host"),
                host=host,
                port=transport.get_extra_info("sockname")[1],
                type="host",
            )
            return protocol
        raise NoFreePort("every UDP port in the range given to --udp-ports is in use")


async def _reflexive(
    protocol: aioice.ice.StunProtocol, server: tuple[str, int] | None
) -> aioice.Candidate | None:
    if server and ":" not in protocol.local_candidate.host:
        with contextlib.suppress(OSError, KeyError, aioice.stun.TransactionError):
            async with asyncio.timeout(STUN_WAIT):
                return (await aioice.ice.server_reflexive_candidate(protocol, server))[0]
    return None


def new_peer(
    addresses: Sequence[str], ice_servers: Sequence[RTCIceServer] = (), ports: range | None = None
) -> RTCPeerConnection:
    """A peer that binds to these addresses alone, and asks no STUN server unless given one."""
    peer = _Peer(RTCConfiguration(list(ice_servers), bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
    peer.addresses, peer.ports = addresses, ports
    return peer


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
