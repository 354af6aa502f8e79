"""The codecs of a call, a packet at a time. Both directions are cheap enough to run inline."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from offhook.core.audio import FRAME, Samples
from offhook.media.pcm import EMPTY, fade_out, silence, to_frame
from offhook.media.resampler import Resampler


@dataclass(frozen=True)
class Codec:
    ffmpeg: str
    rate: int
    clock: int
    """Ticks a second of its RTP timestamps."""


CODECS = {
    "opus": Codec("libopus", 48_000, 48_000),
    "g722": Codec("g722", 16_000, 8_000),
    "pcmu": Codec("pcm_mulaw", 8_000, 8_000),
    "pcma": Codec("pcm_alaw", 8_000, 8_000),
}
_OPUS = {"application": "voip", "compression_level": "5", "fec": "1", "packet_loss": "5"}


class Encoder:
    """20 ms frames at `rate` in, timed packets out."""

    def __init__(self, name: str = "opus") -> None:
        codec = CODECS[name]
        self.rate = codec.rate
        self._context = _context(codec, "w")
        if name == "opus":
            self._context.bit_rate = 40_000
            self._context.options = dict(_OPUS)
        self._position = 0

    def encode(self, frame: Samples | None) -> "av.Packet[av.AudioStream]":
        """Encode the next frame, or 20 ms of silence."""
        samples = silence(round(self.rate * FRAME)) if frame is None else frame
        (packet,) = self._context.encode(to_frame(samples, self.rate, self._position))
        packet.pts, packet.time_base = self._position, Fraction(1, self.rate)
        self._position += len(samples)
        return packet


class Decoder:
    """Payloads in, mono samples at `rate` out."""

    def __init__(self, name: str, rate: int) -> None:
        self._opus = name == "opus"
        self._context = _context(CODECS[name], "r")
        self._resampler = Resampler(CODECS[name].rate, rate)
        self._last_payload = b""
        self._last = EMPTY

    def decode(self, payload: bytes) -> Samples:
        """An empty or damaged payload gives no samples and does no harm."""
        if not payload:  # FFmpeg would take it for the end of the stream
            return EMPTY
        try:
            frames = self._context.decode(av.Packet(payload))
        except av.FFmpegError:
            return EMPTY
        self._last_payload = payload
        self._last = np.concatenate([EMPTY, *(f.to_ndarray()[0] for f in frames)]) / np.float32(
            32768
        )
        return self._resampler.feed(self._last)

    def conceal(self) -> Samples:
        """Stand in for one lost packet."""
        if self._opus and self._last_payload:
            # A header with no frame makes libopus extrapolate from its own state.
            return self.decode(bytes([self._last_payload[0] & 0xFC]))
        # Played backwards, the last packet joins on without a click.
        self._last = fade_out(self._last[::-1], len(self._last) // 4) * np.float32(0.7)
        return self._resampler.feed(self._last)


def _context(codec: Codec, mode: str) -> av.AudioCodecContext:
    context = av.CodecContext.create(codec.ffmpeg, "w" if mode == "w" else "r")
    assert isinstance(context, av.AudioCodecContext)
    context.format, context.layout, context.sample_rate = "s16", "mono", codec.rate
    return context
