"""A WebRTC call that outlives its peer connection, for a caller whose network changes.

A client asks for this by the protocol of its channel. The first message on each such channel is
`resume`, with the secret that a later offer must bring and what each side has to send again.
"""

import asyncio
import hmac
import json
import secrets
from collections import deque
from functools import partial

from aiortc import RTCDataChannel

from offhook.http.errors import Refusal
from offhook.http.rate_limit import RateLimit
from offhook.transports import rtc
from offhook.transports.webrtc import WebRtcTransport

PROTOCOL = "resume"
_CHECKS = 6  # for datagrams, until the call is held
_MAX_KEPT = 256 * 1024  # bytes of the latest events
_OFFER_BURST = 5  # and then one a second


class SentEvents:
    """The latest events, which a connection that was already dead may have swallowed."""

    def __init__(self) -> None:
        self._kept: deque[str] = deque()
        self._bytes = self._forgotten = 0

    def add(self, text: str) -> None:
        self._kept.append(text)
        self._bytes += len(text)
        while self._bytes > _MAX_KEPT:
            self._bytes -= len(self._kept.popleft())
            self._forgotten += 1

    def after(self, received: int) -> tuple[int, list[str]]:
        """Those that follow the first `received`, and how many events precede them."""
        skipped = min(max(0, received - self._forgotten), len(self._kept))
        return self._forgotten + skipped, list(self._kept)[skipped:]


class ResumableTransport(WebRtcTransport):
    def __init__(self, peer: rtc.Peer, codec: str, has_channel: bool) -> None:
        super().__init__(peer, codec, has_channel)
        self._secret = ""  # until the client asks for one
        self._sent = SentEvents()
        self._offers = RateLimit("offers for one call", 1, _OFFER_BURST)
        self._next_peer: rtc.Peer | None = None
        self._silent_checks = 0

    def admit(self, secret: str) -> None:
        """Refuse a new offer unless it is the caller's own."""
        if not (self._secret and hmac.compare_digest(secret.encode(), self._secret.encode())):
            raise Refusal(403, "that is not this call's secret", "secret")
        self._offers.check()

    def expect(self, peer: rtc.Peer, sender: rtc.SrtpSender, received: int) -> None:
        """The call moves to `peer` when its channel opens. Until then the old one may recover."""
        if self.leg.end_reason:
            raise Refusal(404, "the call has ended")
        if self._next_peer:
            self._discard(self._next_peer)
        self._next_peer = peer
        peer.on("datachannel", partial(self._move, peer, sender, received))

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if channel.label == self.label and channel.protocol == PROTOCOL and not self._channel:
            self._secret = secrets.token_urlsafe(32)
            self._catch_up(channel, 0)
            self._watching.cancel()
            self._watching = self.leg.spawn(self._hold_when_silent())
        super()._on_channel(channel)

    def _move(
        self, peer: rtc.Peer, sender: rtc.SrtpSender, received: int, channel: RTCDataChannel
    ) -> None:
        if channel.label != self.label or self.leg.end_reason:
            return
        assert self._channel
        self._channel.remove_all_listeners()
        self._discard(self._peer)
        self._receiver.close()
        self._peer, self._sender, self._next_peer = peer, sender, None
        self._receiver = self._new_receiver()
        peer.remove_all_listeners()
        peer.on("connectionstatechange", self._on_state)
        self._catch_up(channel, received)
        super()._on_channel(channel)
        self._heard()

    def _discard(self, peer: rtc.Peer) -> None:
        peer.remove_all_listeners()
        self.leg.spawn(peer.close())

    def _catch_up(self, channel: RTCDataChannel, received: int) -> None:
        first, missed = self._sent.after(received)
        terms = {"secret": self._secret, "seconds": self.leg.host.limits.webrtc_return}
        resume = {"type": "resume", **terms, "first": first, "last_id": self._last_id}
        for text in (json.dumps(resume), *missed):
            channel.send(text)

    def _write(self, text: str) -> None:
        if self._secret:
            self._sent.add(text)
        super()._write(text)

    def _on_state(self) -> None:
        """A connection that breaks, or times out while it is silent, may yet be replaced."""
        if not (self.held or (self._secret and self._peer.connectionState == "failed")):
            super()._on_state()

    async def _hold_when_silent(self) -> None:
        limits = self.leg.host.limits
        while True:
            interval = limits.webrtc_hold / _CHECKS
            before = self._peer.datagrams_received()
            await asyncio.sleep(interval)
            if self._peer.datagrams_received() > before:
                self._heard()
                continue
            self._silent_checks += 1
            if self._silent_checks * interval >= limits.webrtc_hold + limits.webrtc_return:
                return self.leg.end("dropped")
            if self._silent_checks == _CHECKS:
                self._set_held(True)
            self.leg.spawn(self._peer.ping(limits.webrtc_hold))  # it may only lack a microphone

    def _heard(self) -> None:
        self._silent_checks = 0
        if self.held:
            self._set_held(False)
            self.leg.session.line.on_change()  # idleness counts from now

    def _set_held(self, held: bool) -> None:
        self.held = held
        self.leg.session.emit({"type": "hold", "held": held})

    async def hang_up(self) -> None:
        if self._next_peer:
            await self._next_peer.close()
        await super().hang_up()
