"""A call's audio as plain RTP or SRTP on a UDP port of its own, with keys as in RFC 4733."""

import asyncio
import random
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pylibsrtp
from pylibsrtp import Policy

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.http.errors import Refusal
from offhook.media.codecs import CODECS
from offhook.media.formats import Format
from offhook.media.pcm import silence
from offhook.media.rtp import Packet, RtpReceiver, RtpSender, unpack
from offhook.media.tones import KEY_FRAMES
from offhook.transports.leg import Transport

KEYS = "telephone-event"
SUITES = {
    "AES_CM_128_HMAC_SHA1_80": Policy.SRTP_PROFILE_AES128_CM_SHA1_80,
    "AES_CM_128_HMAC_SHA1_32": Policy.SRTP_PROFILE_AES128_CM_SHA1_32,
}
_DIGITS = "0123456789*#ABCD"
_QUIET = {"pcmu": b"\xff" * 160, "pcma": b"\xd5" * 160}
_ENDS = 3  # copies of a key's last packet
_MOVED = 1.0  # seconds without a packet after which a sender may turn up at another port
_BURST, _PACE = 30.0, 2.0  # seconds of audio that may come at once, and then times real time
_LINGER = 0.2  # seconds for the last frames to get through the other side's jitter buffer

Endpoint = tuple[str, int]


@dataclass
class Media:
    """What has been agreed. `direction` is the other party's."""

    address: Endpoint | None
    codec: str
    number: int
    keys_number: int | None
    direction: str
    received: dict[int, str] = field(default_factory=dict)
    srtp: tuple[str, bytes, bytes] | None = None
    """The suite, our key and theirs."""


def bind(address: str, ports: range | None) -> socket.socket:
    """An even port, since the other side sends its reports to the next one."""
    choices = [port for port in ports if port % 2 == 0] if ports else [0] * 64
    for port in random.sample(choices, len(choices)):
        sock = socket.socket(
            socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM
        )
        try:
            sock.bind((address, port))
            if sock.getsockname()[1] % 2 == 0:
                return sock
        except OSError:
            pass
        sock.close()
    raise Refusal(503, "the server is full: it has no free port for audio")


def key_payloads(key: str, clock_rate: int) -> Iterator[bytes]:
    """One for each 20 ms."""
    for n in range(1, KEY_FRAMES + _ENDS):
        lasted = round(clock_rate * FRAME_SECONDS) * min(n, KEY_FRAMES)
        yield struct.pack("!BBH", _DIGITS.index(key), 10 | 0x80 * (n >= KEY_FRAMES), lasted)


class RtpTransport(Transport, asyncio.DatagramProtocol):
    """Audio goes to wherever the other party's comes from, which takes it through a NAT.

    So that nobody else can take it over, a packet must come from the address in the SDP, bear the
    SRTP key, or be the first from one of the `peers` that set the call up.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.sample_rate = 16_000
        """The call's own. It may differ from the codec's, which can change."""
        self.peers: set[str] = set()
        self.local_peer = False
        self.media: Media | None = None
        self._socket, self._loop = sock, asyncio.get_running_loop()
        self._udp: asyncio.DatagramTransport | None = None
        self._receiver = RtpReceiver(self._loop, self._on_audio)
        self._sender = RtpSender(random.getrandbits(32))
        self._protect: Callable[[bytes], bytes] = bytes
        self._unprotect: Callable[[bytes], bytes] = bytes
        self._source: Endpoint | None = None
        self._left: tuple[Endpoint | None, float] = (
            None,
            0.0,
        )  # whose packets may still be on the way
        self._ssrc = self._last_key = -1
        self._heard_at = self._owed_until = self._loop.time()
        self._keys = deque[tuple[bytes, bool]]()  # payloads to send, and whether each starts a key

    async def listen(self) -> None:
        self._udp, _ = await self._loop.create_datagram_endpoint(lambda: self, sock=self._socket)
        self._udp.max_size = 4096  # type: ignore[attr-defined]  # or each read would map 256 KiB

    def use(self, media: Media) -> None:
        old, self.media = self.media, media
        if not old or old.codec != media.codec:
            format = Format(media.codec, CODECS[media.codec].sample_rate)
            self._encode = format.encoder(self.sample_rate)
            self._quiet = (
                _QUIET.get(media.codec) if format.sample_rate == self.sample_rate else None
            )
        if media.srtp and (not old or old.srtp != media.srtp):
            suite, ours, theirs = media.srtp
            self._protect = _srtp(suite, ours, Policy.SSRC_ANY_OUTBOUND).protect
            self._unprotect = _srtp(suite, theirs, Policy.SSRC_ANY_INBOUND).unprotect
            self._sender = RtpSender(random.getrandbits(32))  # no counter may be used twice
        if old and old.address != media.address:
            self._left, self._source = (self._source, self._loop.time() + _MOVED), None
        self._heard_at, was_held = self._loop.time(), self.held
        self.held = media.direction in ("sendonly", "inactive")
        if self.held != was_held and self.leg.opened:
            self.leg.session.emit({"type": "hold", "held": self.held})
            self.leg.session.line.on_change()

    def close(self) -> None:
        self.media = None
        self._receiver.close()
        (self._udp or self._socket).close()

    def linger(self) -> float:
        return _LINGER if self.leg.end_reason in ("agent", "idle", "voicemail") else 0.0

    # In

    def datagram_received(self, data: bytes, sender: tuple[Any, ...]) -> None:
        media, now, source = self.media, self._loop.time(), sender[:2]
        if not (media and self.leg.connected) or self._owed_until > now + _BURST / _PACE:
            return
        try:
            number, sequence, timestamp, ssrc, payload = unpack(self._unprotect(data))
        except (ValueError, pylibsrtp.Error):
            return
        if source != self._source:
            if source == self._left[0] and now < self._left[1]:
                return
            settled = self._source == media.address and ssrc != self._ssrc
            moved = now > self._heard_at + _MOVED and not settled
            peer = source[0] in self.peers or (media.address and source[0] == media.address[0])
            if not (
                media.srtp or source == media.address or (peer and (moved or not self._source))
            ):
                return
            self._source = source
        if ssrc != self._ssrc:
            self._receiver.close()
            self._ssrc, self._receiver = ssrc, RtpReceiver(self._loop, self._on_audio)
        self._heard_at, self._owed_until = now, max(now, self._owed_until) + 0.001
        name = media.received.get(number, "")
        try:
            if name == KEYS:
                self._on_key(timestamp, payload)
            audio = (
                payload if name in CODECS else b""
            )  # any other only keeps its place in the order
            self._receiver.receive(Packet(name, sequence, timestamp, audio))
        except Exception as error:
            self.leg.fail(error)

    def _on_audio(self, samples: Samples) -> None:
        self._owed_until += len(samples) / 16_000 / _PACE
        if not (self.held or self.transferring):
            self.leg.sink.push_audio(samples)

    def _on_key(self, timestamp: int, payload: bytes) -> None:
        """All of a key's packets have one timestamp, and a late one may follow the next key."""
        late = self._last_key >= 0 and (self._last_key - timestamp) % 2**32 < 8000
        if len(payload) >= 4 and payload[0] < len(_DIGITS) and not late:
            self._last_key = timestamp
            self.leg.sink.press_key(_DIGITS[payload[0]])

    # Out

    def send_key(self, key: str) -> bool:
        if not self.media or self.media.keys_number is None or key not in tuple(_DIGITS):
            return False
        payloads = key_payloads(key, CODECS[self.media.codec].clock_rate)
        self._keys.extend((payload, n == 0) for n, payload in enumerate(payloads))
        return True

    def send_audio(self) -> None:
        """Silence is sent too: it keeps a NAT open, and many phones hang up without it."""
        if not (media := self.media):
            return
        sender, rate, limit = self._sender, CODECS[media.codec].clock_rate, self.leg.host.limits
        if self.held:
            return sender.skip(rate)
        expected = media.direction == "sendrecv" and not self.transferring
        if expected and self._source and self._loop.time() > self._heard_at + limit.rtp_silence:
            return self.leg.end("dropped", "its audio stopped coming")
        frame = None if self.transferring else self.leg.sink.pull_frame()
        if self._keys and media.keys_number is not None:
            payload, first = self._keys.popleft()
            packet = sender.event(payload, media.keys_number, rate, first)
        elif frame is None and self._quiet:
            packet = sender.packet(self._quiet, media.number, rate)
        else:
            frame = silence(round(self.sample_rate * FRAME_SECONDS)) if frame is None else frame
            packet = sender.packet(self._encode(frame), media.number, rate)
        if self._udp and (to := self._source or self._named(media)):
            self._udp.sendto(self._protect(packet), to)

    def _named(self, media: Media) -> Endpoint | None:
        """Another machine cannot have us send to this one's own services."""
        address = media.address
        if address and address[0].startswith(("127.", "::1", "169.254.", "fe80:")):
            return address if self.local_peer else None
        return address


def _srtp(suite: str, key: bytes, direction: int) -> pylibsrtp.Session:
    return pylibsrtp.Session(Policy(key, direction, srtp_profile=SUITES[suite]))
