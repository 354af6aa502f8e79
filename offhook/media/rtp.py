"""RTP audio in both directions, without sockets or encryption."""

import random
import struct
from collections.abc import Callable
from typing import NamedTuple

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.clock import Alarm, Clock
from offhook.media.codecs import CODECS, Decoder
from offhook.media.jitter import JitterBuffer
from offhook.media.pcm import silence

_HEADER = struct.Struct("!BBHLL")
_MIN_GAP = 0.01  # less than this is the resampler's rounding
_MAX_GAP = 0.5  # after a longer one, the call has already filled in silence by its own timer


class Packet(NamedTuple):
    codec: str
    sequence: int
    timestamp: int
    payload: bytes


def unpack(data: bytes) -> tuple[int, int, int, int, bytes]:
    """The payload type, sequence number, timestamp, source and payload. Or a `ValueError`."""
    if len(data) < _HEADER.size or data[0] >> 6 != 2 or 64 <= data[1] & 0x7F < 96:
        raise ValueError("it is not RTP")  # those types are RTCP's
    flags, kind, sequence, timestamp, ssrc = _HEADER.unpack_from(data)
    start, end = _HEADER.size + 4 * (flags & 0x0F), len(data) - (data[-1] if flags & 0x20 else 0)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    if start > end:
        raise ValueError("it is cut short")
    return kind & 0x7F, sequence, timestamp, ssrc, data[start:end]


class RtpReceiver:
    """From a caller's packets to an unbroken stream of samples.

    It reorders, decodes, conceals losses and fills the gaps of a sender that skips silence.
    """

    def __init__(self, clock: Clock, deliver: Callable[[Samples], None]) -> None:
        self._clock = clock
        self._deliver = deliver
        self._buffer = JitterBuffer[Packet]()
        self._alarm = Alarm(clock, lambda: self._play(self._buffer.expire(clock.time())))
        self._decoders: dict[str, Decoder] = {}
        self._last: Packet | None = None
        self._since_last = 0  # samples delivered from the start of that packet

    def receive(self, packet: Packet) -> None:
        self._play(self._buffer.add(packet.sequence, packet, self._clock.time()))

    def close(self) -> None:
        self._alarm.set(None)
        self._decoders, self._last = {}, None

    def _play(self, packets: list[Packet | None]) -> None:
        self._alarm.set(self._buffer.deadline)
        for packet in packets:
            if packet is not None and packet.payload:
                self._fill_gap_before(packet)
                if packet.codec not in self._decoders:
                    self._decoders[packet.codec] = Decoder(packet.codec, STT_RATE)
                self._last, self._since_last = packet, 0
                self._give(self._decoders[packet.codec].decode(packet.payload))
            elif packet is None and self._last:
                self._give(self._decoders[self._last.codec].conceal())

    def _fill_gap_before(self, packet: Packet) -> None:
        if self._last and self._last.codec == packet.codec:
            ticks = (packet.timestamp - self._last.timestamp) % 2**32
            gap = ticks / CODECS[packet.codec].clock_rate - self._since_last / STT_RATE
            if _MIN_GAP < gap < _MAX_GAP:
                self._give(silence(round(gap * STT_RATE)))

    def _give(self, samples: Samples) -> None:
        self._since_last += len(samples)
        self._deliver(samples)


class RtpSender:
    """Numbers and timestamps a stream of 20 ms payloads."""

    def __init__(self, ssrc: int) -> None:
        self.timestamp = self._event_at = random.getrandbits(32)
        self._ssrc = ssrc
        self._sequence = random.randrange(0x8000)  # an early wrap would confuse SRTP
        self._marker = 0x80  # on the first packet

    def skip(self, clock_rate: int) -> None:
        """Leave 20 ms of silence out. The next packet is marked as the start of a talkspurt."""
        self._advance(clock_rate)
        self._marker = 0x80

    def packet(self, payload: bytes, payload_type: int, clock_rate: int) -> bytes:
        self._sequence = (self._sequence + 1) & 0xFFFF
        self._advance(clock_rate)
        kind, self._marker = self._marker | payload_type, 0
        return _HEADER.pack(0x80, kind, self._sequence, self.timestamp, self._ssrc) + payload

    def event(self, payload: bytes, payload_type: int, clock_rate: int, first: bool) -> bytes:
        """A packet of a key. Each bears the time of the `first`."""
        self._sequence = (self._sequence + 1) & 0xFFFF
        self.skip(clock_rate)
        self._event_at = self.timestamp if first else self._event_at
        kind = payload_type | 0x80 * first
        return _HEADER.pack(0x80, kind, self._sequence, self._event_at, self._ssrc) + payload

    def _advance(self, clock_rate: int) -> None:
        self.timestamp = (self.timestamp + round(clock_rate * FRAME_SECONDS)) & 0xFFFFFFFF
