"""A call over WebRTC: audio on RTP, events on a data channel."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from functools import partial

from aiortc import RTCDataChannel

from offhook.core import events
from offhook.core.events import Event
from offhook.core.validation import read_object
from offhook.http import rate_limit
from offhook.http.errors import Refusal
from offhook.media.codecs import Encoder, opus_header
from offhook.media.rtp import Packet, RtpReceiver
from offhook.transports import rtc
from offhook.transports.leg import Transport

_CHECKS = 10  # for datagrams, within the limit. They are counted, so a stall of ours drops nobody
_KEEP_ALIVE = 20  # beats between packets in silence, as in Opus's own discontinuous transmission
_LOSS_POLL = 1.0  # seconds
_CHANNEL_WAIT = 1.0  # seconds that the greeting waits for the client to open its channel
_LINGER = 0.3  # for the client to play what it has buffered, and to get the last event
_MAX_EARLY = 256  # events kept until the channel opens
_MAX_UNSENT = 4 * 1024 * 1024  # bytes of events that a client may leave unread


class WebRtcTransport(Transport):
    name = "webrtc"
    label = "events"

    def __init__(self, peer: rtc.Peer, codec: str, has_channel: bool) -> None:
        """Adds audio to a new `peer`, which signaling then negotiates."""
        self._peer = peer
        self.codec = codec
        self._has_channel = has_channel
        self._loop = asyncio.get_running_loop()
        self._receiver = self._new_receiver()
        self._encoder = Encoder(codec, fec=False)
        self._sender = self.add_audio(peer)
        self._rested = 0  # beats of silence that the caller has not needed
        self._channel: RTCDataChannel | None = None
        self._early: deque[Event] = deque(maxlen=_MAX_EARLY)
        self._message_limit = rate_limit.messages()
        self._last_id = 0  # of the client's messages

    # Audio

    def add_audio(self, peer: rtc.Peer) -> rtc.SrtpSender:
        return peer.add_audio(self.codec, partial(self._on_packet, peer))

    def _new_receiver(self) -> RtpReceiver:
        return RtpReceiver(self._loop, lambda audio: self.leg.sink.push_audio(audio))

    def _on_packet(self, peer: rtc.Peer, packet: Packet) -> None:
        try:
            if peer is self._peer:
                self._receiver.receive(packet)
        except Exception as error:
            self.leg.fail(error)

    def send_audio(self) -> None:
        payload = self._encoder.encode(None if self.held else self.leg.sink.pull_frame())
        self._rested = self._rested + 1 if self._encoder.at_rest else 0
        if not self._rested:
            self._sender.send(payload)
        elif self._rested % _KEEP_ALIVE == 1:  # a header with no frame says that silence follows
            self._sender.send(opus_header(payload))
        else:
            self._sender.skip()

    # Events

    def _listen(self) -> None:
        self.leg.session.listeners.append(self._send)

    def _on_message(self, message: str | bytes) -> None:
        session = self.leg.session
        try:
            self._message_limit.check()
        except Refusal as error:
            return session.emit(events.error(str(error)))
        with suppress(ValueError):  # which the session reports
            id = read_object(message, "the message").get("id")
            if type(id) is int and not session.ended.is_set():
                self._last_id = id
                self._send({"type": "ack", "id": id})
        session.receive(message)

    def _send(self, event: Event) -> None:
        if self._channel is None:
            self._early.append(event)
        elif self._channel.bufferedAmount > _MAX_UNSENT:
            self._loop.call_soon(self.leg.end, "dropped")
        else:
            self._write(json.dumps(event))

    def _write(self, text: str) -> None:
        assert self._channel
        if self._channel.readyState == "open" and self._peer.connectionState == "connected":
            self._channel.send(text)

    # The connection

    def on_open(self) -> None:
        self._listen()
        self._peer.on("connectionstatechange", self._on_state)
        self._peer.on("datachannel", self._on_channel)

    def _on_state(self) -> None:
        match self._peer.connectionState:
            case "connected":
                self._watching = self.leg.spawn(self._end_when_silent())
                if self.codec == "opus":
                    self.leg.spawn(self._protect_when_lossy())
                self.leg.connect(_CHANNEL_WAIT if self._has_channel and not self._channel else 0)
            case "failed":
                self.leg.end("dropped")
            case "closed":
                self.leg.end("caller")

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if channel.label == self.label:
            self._channel = channel
            channel.on("message", self._on_message)
            while self._early:
                self._send(self._early.popleft())
            self.leg.connect()

    async def _end_when_silent(self) -> None:
        silent_checks = 0
        while silent_checks < _CHECKS:
            before = self._peer.datagrams_received()
            await asyncio.sleep(self.leg.host.limits.webrtc_silence / _CHECKS)
            silent_checks = silent_checks + 1 if self._peer.datagrams_received() == before else 0
        self.leg.end("dropped")

    async def _protect_when_lossy(self) -> None:
        while await self._sender.lost() <= 0:
            await asyncio.sleep(_LOSS_POLL)
        self._encoder = Encoder(self.codec, fec=True)

    def linger(self) -> float:
        return _LINGER if self._peer.connectionState == "connected" else 0.0

    async def hang_up(self) -> None:
        await self._peer.close()
        self._receiver.close()
