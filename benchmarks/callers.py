"""Callers for special lines: one that is cheap enough to come in hundreds, and a lossy one."""

import asyncio
import itertools
import random
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.material import Clip
from benchmarks.scoring import LATE
from offhook.client.caller import PACKET_SAMPLES, SAMPLE_RATE, packets_of
from offhook.client.webrtc import Caller
from offhook.core.audio import Samples
from offhook.media.codecs import Decoder, Encoder
from offhook.media.rtp import Packet

LOSS = 0.05
JITTER = 0.03
"""Seconds by which a packet's delay varies either way, about a mean of as much."""
_HISS = 0.0005  # -66 dBFS: a microphone is never digitally silent
_ROOM = 50  # packets of it on each side of the clip


@dataclass(frozen=True)
class Tape:
    """A clip and the quiet room after it, encoded once for every caller."""

    clip: Clip
    speech: list[bytes]
    room: list[bytes]

    @classmethod
    def of(cls, clip: Clip) -> "Tape":
        frames = np.pad(packets_of(clip.samples), ((_ROOM, _ROOM), (0, 0)))
        frames += np.random.default_rng(0).normal(0, _HISS, (len(frames), PACKET_SAMPLES))
        payloads = list(map(Encoder("opus").encode, frames))
        return cls(clip, payloads[_ROOM:-_ROOM], payloads[-_ROOM:])


class LightCaller(Caller):
    """Can `play` only its tape's clip, and decodes only while it is listening."""

    def __init__(self, tape: Tape, url: str, **how: Any) -> None:
        super().__init__(url, **how)
        self.arrived = self.late = self._timestamp = 0
        self._tape = tape
        self._speech = itertools.cycle(tape.speech)
        self._quiet_for = _ROOM
        self._listening = False
        self._arrived_at: float | None = None

    def listen(self, on: bool) -> None:
        if on and not self._listening:
            self._decoder = Decoder(
                "opus", SAMPLE_RATE
            )  # the old one would ring with what it last heard
        self._listening = on

    def _transmit(self, frame: Samples | None) -> None:
        if frame is None:  # the room's start holds the clip's last echo, so the loop leaves it out
            half, n = _ROOM // 2, self._quiet_for
            self._sender.send(self._tape.room[n if n < half else half + n % half])
        else:
            self._sender.send(next(self._speech))
        self._quiet_for = self._quiet_for + 1 if frame is None else 0

    def _on_packet(self, packet: Packet) -> None:
        now = time.monotonic()
        self.arrived += 1
        skipped = (packet.timestamp - self._timestamp) % 2**32 > PACKET_SAMPLES  # in a silence
        self.late += not skipped and now - (self._arrived_at or now) > LATE
        self._arrived_at, self._timestamp = now, packet.timestamp
        if self._listening:
            super()._on_packet(packet)


class LossyCaller(Caller):
    """Loses and delays the audio that it sends, the same way on every run."""

    def __init__(self, url: str, **how: Any) -> None:
        super().__init__(url, **how)
        self._chance = random.Random(0)

    def _transmit(self, frame: Samples | None) -> None:
        datagram = self._sender.seal(self._encoder.encode(frame))
        lost, delay = self._chance.random() < LOSS, self._chance.uniform(0, 2 * JITTER)
        if datagram and not lost:
            asyncio.get_running_loop().call_later(delay, self._sender.post, datagram)
