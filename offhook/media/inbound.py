"""From a caller's RTP packets to an unbroken stream of samples."""

from collections.abc import Callable
from typing import NamedTuple

from offhook.core.audio import STT_RATE, Samples
from offhook.core.clock import Alarm, Clock
from offhook.media.codecs import CODECS, Decoder
from offhook.media.jitter import JitterBuffer
from offhook.media.pcm import silence

_MIN_GAP = 0.01  # less than this is the resampler's rounding
_MAX_GAP = 0.5  # after a longer one, the call has already filled in silence by its own timer


class Packet(NamedTuple):
    codec: str
    sequence: int
    timestamp: int
    payload: bytes


class Inbound:
    """Reorders, decodes, conceals losses and fills the gaps of a sender that skips silence."""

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
            gap = ticks / CODECS[packet.codec].clock - self._since_last / STT_RATE
            if _MIN_GAP < gap < _MAX_GAP:
                self._give(silence(round(gap * STT_RATE)))

    def _give(self, samples: Samples) -> None:
        self._since_last += len(samples)
        self._deliver(samples)
