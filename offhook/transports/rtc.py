"""The UDP side of WebRTC: `Tap` takes audio in, `SrtpSender` sends it, and `Peer` has the sockets.

Every use of the private parts of aiortc and aioice is here. `test_rtc.py` names them.
They are the reason that aiortc's version is bounded.
"""

import asyncio
import contextlib
import dataclasses
import errno
import functools
import itertools
import logging
import random
import re
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import aioice.candidate
import aioice.ice
import aioice.stun
import pylibsrtp
from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)
from aiortc.rtcdtlstransport import State
from aiortc.rtcicetransport import connection_kwargs
from aiortc.rtcrtpreceiver import StreamStatistics
from aiortc.rtp import RtpPacket, is_rtcp

from offhook.core.errors import OffhookError
from offhook.media.codecs import CODECS
from offhook.media.rtp import Packet, RtpSender

log = logging.getLogger(__name__)

STUN_WAIT = 0.8  # time for one request to be lost; aioice would wait 5 s
TURN_WAIT = 2.0
_MAX_DATAGRAM = 65_536  # asyncio would map and unmap 256 KiB for each one that it reads
_LOOPBACKS = ("127.0.0.1", "::1")

_Found = tuple[aioice.Candidate, object]


class NoFreePort(OffhookError):
    pass


def host_addresses() -> list[str]:
    """This machine's addresses, loopback aside."""
    return aioice.ice.get_host_addresses(use_ipv4=True, use_ipv6=True)


class Tap:
    """Takes audio straight from the socket's callback, past aiortc's queue, task and thread.

    Made before connecting, it hands over each RTP packet as it arrives, and none to the track.
    """

    def __init__(self, receiver: Any, on_packet: Callable[[Packet], None]) -> None:
        self._receiver = receiver
        self._on_packet = on_packet
        self._receive = receiver.receive
        receiver.receive = self._start

    async def _start(self, parameters: Any) -> None:
        receiver = self._receiver
        if not (receiver._RTCRtpReceiver__started or receiver._RTCRtpReceiver__stopped):
            receiver._RTCRtpReceiver__started = True  # or it would start a decoder's thread
            receiver._RTCRtpReceiver__rtcp_task = asyncio.create_task(receiver._run_rtcp())
            self._dtls = receiver.transport
            connection = self._dtls.transport._connection
            self._pass_on, connection.data_received = connection.data_received, self._on_datagram
        await self._receive(parameters)

    def _on_datagram(self, data: bytes, component: int) -> None:
        if not data:  # aiortc would end the call
            return
        if data[0] >> 6 != 2 or is_rtcp(data):
            return self._pass_on(data, component)  # type: ignore[no-any-return]
        try:
            packet = RtpPacket.parse(self._dtls._rx_srtp.unprotect(data))
        except (pylibsrtp.Error, ValueError):
            return
        receiver = self._receiver
        if self._dtls._rtp_router.route_rtp(packet) is not receiver:
            return
        codec = receiver._RTCRtpReceiver__codecs[packet.payload_type]
        streams = receiver._RTCRtpReceiver__remote_streams  # its reports tell the sender of loss
        if packet.ssrc not in streams:
            streams[packet.ssrc] = StreamStatistics(codec.clockRate)
        streams[packet.ssrc].add(packet)
        if (name := codec.name.lower()) in CODECS:
            self._on_packet(Packet(name, packet.sequence_number, packet.timestamp, packet.payload))


class SrtpSender:
    """Puts 20 ms payloads on the wire for a sender that has no track, with no task in between."""

    def __init__(self, sender: RTCRtpSender) -> None:
        self._sender: Any = sender
        self._rtp = RtpSender(self._sender._ssrc)

    def send(self, payload: bytes) -> None:
        """Does nothing until the peer is connected, or if the other end does not listen."""
        if datagram := self.seal(payload):
            self.post(datagram)

    def skip(self) -> None:
        """In place of a payload of silence."""
        if codec := self._sender._RTCRtpSender__codec:
            self._rtp.skip(codec.clockRate)

    async def lost(self) -> int:
        """How many packets the other end has reported lost."""
        reports = (await self._sender.getStats()).values()
        return sum(each.packetsLost for each in reports if each.type == "remote-inbound-rtp")

    def seal(self, payload: bytes) -> bytes | None:
        """The next packet, encrypted, and counted in the sender's reports."""
        sender = self._sender
        codec, dtls = sender._RTCRtpSender__codec, sender.transport
        if codec is None or not sender._enabled or dtls._state is not State.CONNECTED:
            return None
        packet = self._rtp.packet(payload, codec.payloadType, codec.clockRate)
        sender._RTCRtpSender__packet_count += 1
        sender._RTCRtpSender__octet_count += len(payload)
        sender._RTCRtpSender__rtp_clock_rate = codec.clockRate
        sender._RTCRtpSender__rtp_timestamp = self._rtp.timestamp
        sender._RTCRtpSender__rtp_time = time.monotonic()
        datagram: bytes = dtls._tx_srtp.protect(packet)
        return datagram

    def post(self, datagram: bytes) -> None:
        if pair := self._sender.transport.transport._connection._nominated.get(1):
            pair.protocol.transport.sendto(datagram, pair.remote_addr)


class _Protocol(aioice.ice.StunProtocol):
    """aioice goes on repeating an unanswered request, such as a ping, after its socket closes."""

    def send_stun(self, message: aioice.stun.Message, addr: tuple[str, int]) -> None:
        if not self.transport.is_closing():
            super().send_stun(message, addr)


class _LocalProtocol(_Protocol):
    """A socket on one of this machine's network addresses that ignores other machines."""

    def __init__(self, connection: aioice.Connection) -> None:
        super().__init__(connection)
        self._senders = {*_LOOPBACKS, *host_addresses()}

    def datagram_received(self, data: bytes | str, addr: tuple[Any, ...]) -> None:
        if addr[0] in self._senders:
            super().datagram_received(data, addr)


class Peer(RTCPeerConnection):
    """aioice offers no choice of addresses or ports, so this peer binds the sockets itself."""

    def __init__(
        self,
        addresses: Sequence[str],
        servers: Sequence[RTCIceServer] = (),
        ports: range | None = None,
        public_ip: str | None = None,
        local_only: bool = False,
    ) -> None:
        """It binds to `addresses` alone. One that knows its public IP asks no server."""
        super().__init__(RTCConfiguration([], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
        self._addresses, self._servers, self._ports = addresses, servers, ports
        self._public_ip, self._local_only = public_ip, local_only

    def add_audio(self, codec: str, on_packet: Callable[[Packet], None]) -> SrtpSender:
        """Add audio in this codec alone, both ways."""
        audio = self.addTransceiver("audio")
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        audio.setCodecPreferences([each for each in codecs if each.name.lower() == codec])
        Tap(audio.receiver, on_packet)
        return SrtpSender(audio.sender)

    def datagrams_received(self) -> int:
        """From the other end: audio, reports, events and ICE checks."""
        stats = (pair.stats for each in self._connections for pair in each._nominated.values())
        return sum(s.packets_received + s.requests_received + s.responses_received for s in stats)

    async def ping(self, wait: float) -> None:
        """Send an ICE check. An answer within `wait` seconds counts as a datagram received."""
        with contextlib.suppress(TimeoutError, aioice.stun.TransactionError):
            async with asyncio.timeout(wait):
                for each in self._connections:
                    if pair := each._nominated.get(1):
                        await each._pair_request(pair, each.build_request(pair, nominate=False))

    async def bind_more(self, addresses: Sequence[str]) -> None:
        """Between offer and answer. The other end learns of these from their checks."""
        for connection, host in itertools.product(self._connections, addresses):
            await self._bind(connection, 1, host)

    async def close(self) -> None:
        """Close for good, even when cancelled: a half-closed peer would keep its sockets."""
        await asyncio.shield(super().close())

    @property
    def _connections(self) -> list[Any]:
        return [each._connection for each in self._RTCPeerConnection__iceTransports]  # type: ignore[attr-defined]

    async def setLocalDescription(
        self, sessionDescription: RTCSessionDescription | None = None
    ) -> None:
        for connection in self._connections:
            connection.get_component_candidates = functools.partial(self._gather, connection)
        for dtls in self._RTCPeerConnection__dtlsTransports:  # type: ignore[attr-defined]
            dtls._send_data = functools.partial(_send_or_lose, dtls)
        await super().setLocalDescription(sessionDescription)

    async def _gather(
        self, connection: aioice.Connection, component: int, addresses: list[str]
    ) -> list[aioice.Candidate]:
        bound = [await self._bind(connection, component, host) for host in self._addresses]
        sockets = [protocol for protocol in bound if protocol]
        if not sockets:
            raise NoFreePort(f"cannot bind a UDP port on {', '.join(self._addresses)}")
        hosts = [each.local_candidate for each in sockets]
        outward = [each for each in sockets if each.local_candidate.host not in _LOOPBACKS]
        if ip := self._public_ip:  # as STUN would see each socket, behind a NAT that keeps ports
            own = (each.local_candidate for each in outward)
            family = (each for each in own if (":" in each.host) == (":" in ip))
            return [*hosts, *(_candidate(component, each.host, each.port, ip) for each in family)]
        services = [  # one at a time, since aiortc reads only the first of each kind
            connection_kwargs([dataclasses.replace(server, urls=url)])
            for server in self._servers
            for url in ([server.urls] if isinstance(server.urls, str) else server.urls)
        ]
        questions = [
            aioice.ice.server_reflexive_candidate(each, service["stun_server"])
            for service in services
            for each in outward or sockets
            if "stun_server" in service and ":" not in each.local_candidate.host
        ]
        relays = [_relay(connection, component, each) for each in services if "turn_server" in each]
        found = await asyncio.gather(
            _first(questions, STUN_WAIT, "STUN"), _first(relays, TURN_WAIT, "TURN")
        )
        return [*hosts, *filter(None, found)]

    async def _bind(
        self, connection: aioice.Connection, component: int, host: str
    ) -> aioice.ice.StunProtocol | None:
        guarded = self._local_only and host not in _LOOPBACKS
        make_protocol = _LocalProtocol if guarded else _Protocol
        for port in random.sample(self._ports, len(self._ports)) if self._ports else [0]:
            try:
                transport, protocol = await asyncio.get_running_loop().create_datagram_endpoint(
                    lambda: make_protocol(connection), local_addr=(host, port)
                )
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                return None  # an interface that is down
            transport.max_size = _MAX_DATAGRAM  # type: ignore[attr-defined]
            connection._protocols.append(protocol)
            bound = transport.get_extra_info("sockname")[1]
            protocol.local_candidate = _candidate(component, host, bound)
            return protocol
        raise NoFreePort("every UDP port in the range given to --udp-ports is in use")


async def _send_or_lose(dtls: Any, data: bytes) -> None:
    """aiortc sends a channel's data from tasks that nobody awaits, even after a hang-up."""
    with contextlib.suppress(ConnectionError):
        await type(dtls)._send_data(dtls, data)


def _candidate(component: int, host: str, port: int, public_ip: str = "") -> aioice.Candidate:
    """A socket's own candidate, or its server-reflexive one at `public_ip`."""
    type, base = ("srflx", (host, port)) if public_ip else ("host", (None, None))
    foundation = aioice.candidate.candidate_foundation(type, "udp", host)
    priority = aioice.candidate.candidate_priority(component, type)
    address = public_ip or host
    return aioice.Candidate(foundation, component, "udp", priority, address, port, type, *base)


async def _relay(connection: aioice.Connection, component: int, service: dict[str, Any]) -> _Found:
    candidate, protocol = await aioice.ice.relayed_candidate(
        component=component,
        hide_related_address=False,
        protocol_factory=lambda: aioice.ice.StunProtocol(connection),
        **service,
    )
    connection._protocols.append(protocol)
    return candidate, protocol


async def _first(
    tries: Sequence[Coroutine[Any, Any, _Found]], wait: float, kind: str
) -> aioice.Candidate | None:
    """The first to succeed. Some interfaces, and some ways to a relay, lead nowhere."""
    if not tries:
        return None
    tasks = [asyncio.create_task(each) for each in tries]
    why = ""
    try:
        for result in asyncio.as_completed(tasks, timeout=wait):
            try:
                return (await result)[0]
            except (OSError, KeyError, ValueError, aioice.stun.TransactionError) as error:
                why = why or re.sub(r"(?s) - .*", ")", str(error))  # less the server's own words
        log.warning("the %s server is of no use: %s", kind, why or "it did not answer")
        return None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
