"""Audio as bare bytes, as in a carrier's stream or a Realtime socket."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.media.codecs import Decoder, Encoder
from offhook.media.pcm import from_pcm16, silence, to_pcm16
from offhook.media.resampler import Resampler

LINEAR = "l16"


class Format(NamedTuple):
    codec: str
    """`LINEAR`, which is little-endian, or a name in `CODECS`."""
    sample_rate: int

    def encoder(self, sample_rate: int | None = None) -> Callable[[Samples], bytes]:
        """Takes 20 ms at a time, at `sample_rate` or else at the format's own."""
        encode = to_pcm16 if self.codec == LINEAR else Encoder(self.codec).encode
        if sample_rate is None or sample_rate == self.sample_rate:
            return encode
        resampler = Resampler(sample_rate, self.sample_rate)
        size = round(self.sample_rate * FRAME_SECONDS)
        rest = silence(size // 4)  # covers what the resampler keeps back

        def resample_and_encode(frame: Samples) -> bytes:
            nonlocal rest
            frame, rest = np.split(np.concatenate([rest, resampler.feed(frame)]), [size])
            return encode(frame)

        return resample_and_encode

    def decoder(self, sample_rate: int) -> Callable[[bytes], Samples]:
        """Takes a stream cut anywhere, and gives it at `sample_rate`."""
        if self.codec != LINEAR:
            return Decoder(self.codec, sample_rate).decode
        resampler = Resampler(self.sample_rate, sample_rate)
        # The resampler keeps a little back. Without these 5 ms of silence ahead of the stream,
        # each frame of the call would wait for the next message to complete it.
        rest = bytes(0 if self.sample_rate == sample_rate else self.sample_rate // 200 * 2)

        def decode(payload: bytes) -> Samples:
            nonlocal rest
            data = rest + payload
            whole = len(data) // 2 * 2
            rest = data[whole:]
            return resampler.feed(from_pcm16(data[:whole]))

        return decode


FORMATS = {
    "pcmu": Format("pcmu", 8_000),
    "pcma": Format("pcma", 8_000),
    "g722": Format("g722", 16_000),
    "l16": Format(LINEAR, 8_000),
    "l16-16k": Format(LINEAR, 16_000),
}
"""By the names that settings use."""
