"""The codecs of a call, a packet at a time. Both directions are cheap enough to run inline."""

from dataclasses import dataclass

import av
import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.media.pcm import EMPTY, fade_out, from_frames, silence, to_pcm16
from offhook.media.resampler import Converter


@dataclass(frozen=True)
class Codec:
    ffmpeg: str
    sample_rate: int
    clock_rate: int
    """Ticks a second of its RTP timestamps."""


CODECS = {
    "opus": Codec("libopus", 48_000, 48_000),
    "g722": Codec("g722", 16_000, 8_000),
    "pcmu": Codec("pcm_mulaw", 8_000, 8_000),
    "pcma": Codec("pcm_alaw", 8_000, 8_000),
}
_OPUS = {"application": "voip", "compression_level": "5", "fec": "1", "packet_loss": "5"}
_OPUS_WITHOUT_FEC = {"application": "lowdelay", "compression_level": "5"}
_SETTLE = 15  # frames of silence after which an encoder holds nothing of the sound before


class Encoder:
    """20 ms frames at `sample_rate` in, payloads out."""

    def __init__(self, name: str = "opus", fec: bool = True) -> None:
        """Opus with `fec` survives a lost packet. Without, it costs under half, and 4 ms less."""
        codec = CODECS[name]
        self.sample_rate = codec.sample_rate
        self._context = _context(codec, "w")
        self._opus = name == "opus"
        if self._opus:
            self._context.bit_rate = 40_000
            self._context.options = dict(_OPUS if fec else _OPUS_WITHOUT_FEC)
        self._frame = av.AudioFrame("s16", "mono", round(self.sample_rate * FRAME_SECONDS))
        self._frame.sample_rate = self.sample_rate
        self._position = 0
        self._silent = 0  # frames in a row
        self._payload = b""

    @property
    def at_rest(self) -> bool:
        """Whether the last payload was silence that the other end can do without."""
        return self._silent > _SETTLE

    def encode(self, frame: Samples | None) -> bytes:
        """Encode the next frame, or 20 ms of silence.

        Once Opus has settled into silence its last payload is repeated, which sounds the same.
        The other codecs cost next to nothing, and G.722's two ends would drift apart.
        """
        self._silent = self._silent + 1 if frame is None and self._opus else 0
        if self._silent <= _SETTLE:
            size = self._frame.samples
            self._frame.planes[0].update(bytes(2 * size) if frame is None else to_pcm16(frame))
            self._frame.pts, self._position = self._position, self._position + size
            (packet,) = self._context.encode(self._frame)
            self._payload = bytes(packet)
        return self._payload


class Decoder:
    """Payloads in, mono samples at `sample_rate` out, always as many as the payload lasts."""

    def __init__(self, name: str, sample_rate: int) -> None:
        self._opus = name == "opus"
        self._context = _context(CODECS[name], "r")
        self._converter = Converter(sample_rate)
        self._ratio = sample_rate / CODECS[name].sample_rate
        self._last_payload = b""
        self._last = EMPTY

    def decode(self, payload: bytes) -> Samples:
        """An empty or damaged payload gives no samples and does no harm."""
        if not payload:  # FFmpeg would take it for the end of the stream
            return EMPTY
        if payload == self._last_payload and self._opus and not self._last.any():
            return self._last  # a muted sender repeats one packet
        try:
            frames = self._context.decode(av.Packet(payload))
        except av.FFmpegError:
            return EMPTY
        samples = from_frames([out for frame in frames for out in self._converter.resample(frame)])
        if not self._last_payload:
            # The resampler keeps a millisecond back. Unless that is made up here, each frame
            # of the call would have to wait for the next packet to complete it.
            kept = round(sum(frame.samples for frame in frames) * self._ratio) - len(samples)
            samples = np.concatenate([silence(max(kept, 0)), samples])
        self._last_payload, self._last = payload, samples
        return samples

    def conceal(self) -> Samples:
        """Stand in for one lost packet."""
        if self._opus and self._last_payload:
            return self.decode(opus_header(self._last_payload))
        # Played backwards, the last packet joins on without a click.
        self._last = fade_out(self._last[::-1], len(self._last) // 4) * np.float32(0.7)
        return self._last


def opus_header(payload: bytes) -> bytes:
    """A payload like this one but with no frame, which makes libopus extrapolate."""
    return bytes([payload[0] & 0xFC])


def _context(codec: Codec, mode: str) -> av.AudioCodecContext:
    context = av.CodecContext.create(codec.ffmpeg, "w" if mode == "w" else "r")
    assert isinstance(context, av.AudioCodecContext)
    context.format, context.layout, context.sample_rate = "s16", "mono", codec.sample_rate
    return context
