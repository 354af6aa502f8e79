"""A caller over WebRTC."""

import asyncio
import ipaddress
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiortc import RTCIceServer, RTCSessionDescription
from yarl import URL

from offhook.client.caller import SAMPLE_RATE, BaseCaller
from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.validation import read_json
from offhook.media.codecs import Decoder, Encoder
from offhook.media.pcm import silence
from offhook.media.rtp import Packet
from offhook.transports import rtc

_CLOSE_SECONDS = 5.0

Signal = Callable[[str], Awaitable[str]]
"""Takes an SDP offer to the server and returns its answer."""


class Caller(BaseCaller):
    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        record: bool = False,
        signal: Signal | None = None,
    ) -> None:
        super().__init__(url, key, record=record)
        self._signal = signal
        self._due: int | None = None  # the timestamp of the next packet
        self._decoder, self._encoder = Decoder("opus", SAMPLE_RATE), Encoder("opus")

    def send(self, message: Event | str) -> None:
        """Send on the `events` channel: a dict as JSON, a string as it is."""
        if self._channel.readyState != "open":
            raise OffhookError(self.ended or "the call has ended")
        self._channel.send(message if isinstance(message, str) else json.dumps(message))

    def _transmit(self, frame: Samples | None) -> None:
        self._sender.send(self._encoder.encode(frame))

    def _on_packet(self, packet: Packet) -> None:
        if self._recorded is not None and self._due is not None:  # the server leaves silence out
            skipped = (packet.timestamp - self._due) % 2**32
            self._recorded.append(silence(skipped if skipped <= SAMPLE_RATE else 0))
        self._note_audio(audio := self._decoder.decode(packet.payload))
        self._due = packet.timestamp + len(audio)

    async def _connect(self) -> None:
        home = _loopback(self._url)
        servers = [] if self._signal else await self._ice_servers()
        peer = self._peer = rtc.Peer([home] if home else rtc.host_addresses(), servers)
        self._sender = peer.add_audio("opus", self._on_packet)
        self._channel = peer.createDataChannel("events")
        self._channel.on("open", self._changed.set)
        self._channel.on("message", self._on_message)
        self._channel.on("close", lambda: self._end("the server ended the call"))
        peer.on("connectionstatechange", self._on_state)
        await peer.setLocalDescription(await peer.createOffer())
        offer = peer.localDescription.sdp
        answer = await (self._signal or self._post_offer)(offer)
        if home and set(re.findall(r"(\S+) \d+ typ ", answer)) - {home}:
            await peer.bind_more(rtc.host_addresses())  # a balancer may have led elsewhere
        try:
            await peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        except Exception as error:  # aiortc's parser raises many kinds
            raise OffhookError(f"{self._server} did not answer with valid SDP") from error
        self._if_stuck = "answered, but no media connection (UDP) came up"
        if any(server.credential for server in servers) and " typ relay" not in offer:
            self._if_stuck = (
                "answered, but its TURN server gave no relay and no direct path came up"
            )
        await self._until(lambda: self._channel.readyState == "open" or None)

    async def _ice_servers(self) -> list[RTCIceServer]:
        """A refusal is left for the offer to meet, and to report."""
        url = self._url / "v1/ice"
        async with self._http.get(url, headers=self._headers, allow_redirects=False) as reply:
            listed = read_json(await reply.read())["iceServers"] if reply.status == 200 else []
        return [RTCIceServer(s["urls"], s.get("username"), s.get("credential")) for s in listed]

    async def _post_offer(self, offer: str) -> str:
        headers = {**self._headers, "Content-Type": "application/sdp"}
        async with self._http:  # a call needs no more HTTP, so it holds no connection
            return await self._post(self._url / "v1/calls", offer, headers)

    def _on_state(self) -> None:
        if self._peer.connectionState == "connected" and not self.ended:
            self._metronome.add(self._beat)
        elif self._peer.connectionState == "failed":
            self._end("the connection failed")
        elif self._peer.connectionState == "closed":
            self._end("the server ended the call")

    async def _close(self) -> None:
        await super()._close()
        if hasattr(self, "_peer"):
            with suppress(TimeoutError):  # aioice takes a minute to give up on a dead relay
                await asyncio.wait_for(self._peer.close(), _CLOSE_SECONDS)


def _loopback(url: URL) -> str | None:
    """A call to this machine stays on loopback."""
    host = "127.0.0.1" if url.host == "localhost" else str(url.host)
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return "127.0.0.1" if address.version == 4 else "::1"
    return None
