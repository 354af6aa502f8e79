"""A call over WebRTC: audio on RTP, events on a data channel."""

import asyncio
import json
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web
from aiortc import RTCDataChannel, RTCIceServer, RTCRtpSender, RTCSessionDescription
from pydantic import BaseModel, StrictInt, ValidationError

from offhook.core import events
from offhook.core.clock import Alarm
from offhook.core.errors import describe
from offhook.core.events import Event
from offhook.http import rate_limit
from offhook.http.errors import Refusal
from offhook.media.codecs import CODECS, Encoder
from offhook.media.inbound import Inbound, Packet
from offhook.runtime.far_side import FarSide
from offhook.runtime.session import Session
from offhook.server.call_manager import CallManager
from offhook.signaling import ice, offer
from offhook.transports import rtc

_VANISHED = 10.0  # seconds without a datagram; even a muted caller answers an ICE check every 5
_LOOKS = 10  # at the line in that time. They are counted, so a stall of ours drops nobody
_CHANNEL_WAIT = 1.0  # seconds that the greeting waits for the client to open its channel
_LINGER = 0.3  # for the far side to play what it has buffered, and to get the last event
_MAX_EARLY = 256  # events kept until the channel opens
_MAX_UNSENT = 4 * 1024 * 1024  # bytes of events that a client may leave unread


class _Numbered(BaseModel):
    """A client's message that asks to be acknowledged."""

    id: StrictInt


class WebRtcTransport:
    session: Session
    label = "events"
    far_side: FarSide | None = None

    def __init__(self, manager: CallManager, sdp: bytes) -> None:
        """Raises a `Refusal` for a bad offer. Callers may relay, but this side never needs to."""
        settings = manager.settings
        servers = [RTCIceServer(settings.stun_url)] if settings.stun_url else []
        public_ip = str(settings.public_ip) if settings.public_ip else None
        host = ice.media_host(settings, manager.address)
        self._manager = manager
        self._offer = offer.read(sdp, host)
        self._loop = asyncio.get_running_loop()
        self._peer = rtc.new_peer(
            self._offer.addresses, servers, settings.port_range, public_ip, self._offer.local_only
        )
        self._inbound = Inbound(self._loop, lambda samples: self.session.push_audio(samples))
        self._channel: RTCDataChannel | None = None
        self._early: deque[Event] = deque(maxlen=_MAX_EARLY)
        self._deadline = Alarm(self._loop, self._on_deadline)
        self._encoder = Encoder(self._offer.codec)
        self._watch = Alarm(self._loop, self._look)
        self._signs = self._blank_looks = 0
        self._messages = rate_limit.messages()

    async def answer(self, metadata: Mapping[str, str], under: str) -> web.Response:
        """Start a call whose address is `under` this path, or raise a `Refusal`."""
        try:
            await self._accept()
            hertz = CODECS[self._offer.codec].rate
            self.session = await self._manager.open(metadata, hertz, self._release, self.far_side)
        except BaseException:
            await rtc.close(self._peer)
            raise
        self._listen()
        self._peer.on("connectionstatechange", self._on_state)
        self._peer.on("datachannel", self._on_channel)
        self._deadline.set(self._loop.time() + self._manager.settings.connect_timeout)
        headers = {"Content-Type": "application/sdp", "Location": f"{under}/{self.session.call.id}"}
        sdp = self._peer.localDescription.sdp
        return web.Response(status=201, body=sdp.encode(), headers=headers)

    def _listen(self) -> None:
        self.session.listeners.append(self._send)

    def _receive(self, message: str | bytes) -> None:
        if not self.session.ended.is_set():
            with suppress(ValidationError):
                self._send({"type": "ack", "id": _Numbered.model_validate_json(message).id})
        self.session.receive(message)

    async def _accept(self) -> None:
        line = self._peer.addTransceiver("audio")
        self._sender = rtc.RtpSender(line.sender)
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        line.setCodecPreferences([c for c in codecs if c.name.lower() == self._offer.codec])
        rtc.tap(line.receiver, self._hear)
        try:
            await self._peer.setRemoteDescription(RTCSessionDescription(self._offer.sdp, "offer"))
            await self._peer.createAnswer()
        except Exception as error:
            raise Refusal(400, f"the offer cannot be used: {describe(error)}") from None
        if line.stopped:
            raise Refusal(
                400, "the offer's audio is disabled, or in a format that is not supported"
            )
        for other in self._peer.getTransceivers():
            if other is not line:  # aiortc would queue their frames without bound
                other.direction = "inactive"
        try:
            await self._peer.setLocalDescription()
        except rtc.NoFreePort as error:
            raise Refusal(503, str(error)) from None

    def _beat(self) -> None:
        try:
            self._sender.send(self._encoder.encode(self.session.frame()))
        except Exception as error:
            self._fail(error)

    def _hear(self, packet: Packet) -> None:
        try:
            self._inbound.receive(packet)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._manager.metronome.remove(self._beat)
        if not self.session.ended.is_set():
            self.session.crash(error)

    def _look(self) -> None:
        signs = rtc.signs_of_life(self._peer)
        self._blank_looks = self._blank_looks + 1 if signs == self._signs else 0
        self._signs = signs
        if self._blank_looks < _LOOKS:
            self._watch.set(self._loop.time() + _VANISHED / _LOOKS)
        else:
            self.session.end("dropped")

    def _on_state(self) -> None:
        if self._peer.connectionState == "connected" and not self.session.ended.is_set():
            self._manager.metronome.add(self._beat)
            self._look()
        match self._peer.connectionState:
            case "connected" if self._offer.has_channel and not self._channel:
                self._deadline.set(self._loop.time() + _CHANNEL_WAIT)
            case "connected":
                self._on_deadline()
            case "failed":
                self.session.end("dropped")
            case "closed":
                self.session.end("caller")

    def _on_deadline(self) -> None:
        self._deadline.set(None)
        if self._peer.connectionState == "connected":
            self.session.connect()
        else:
            self.session.end("never_connected")

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if channel.label == self.label:
            self._channel = channel
            channel.on("message", self._on_message)
            while self._early:
                self._send(self._early.popleft())
            self._deadline.set(None)
            self.session.connect()

    def _on_message(self, message: str | bytes) -> None:
        try:
            self._messages.check()
        except Refusal as error:
            return self.session.emit(events.error(str(error)))
        self._receive(message)

    def _send(self, event: Event) -> None:
        if self._channel is None:
            self._early.append(event)
        elif self._channel.bufferedAmount > _MAX_UNSENT:
            self._loop.call_soon(self.session.end, "dropped")
        elif self._channel.readyState == "open" and self._peer.connectionState == "connected":
            self._channel.send(json.dumps(event))

    async def _release(self) -> None:
        self._deadline.set(None)
        self._watch.set(None)
        try:
            if self._peer.connectionState == "connected":
                await asyncio.sleep(_LINGER)
        finally:
            self._manager.metronome.remove(self._beat)
        await rtc.close(self._peer)
        self._inbound.close()
