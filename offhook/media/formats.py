"""Audio as bare bytes, as on a phone line or a Realtime socket."""

from collections.abc import Callable
from typing import NamedTuple

from offhook.core.audio import Samples
from offhook.media.codecs import Decoder, Encoder
from offhook.media.pcm import from_pcm16, to_pcm16
from offhook.media.resampler import Resampler

LINEAR = "l16"


class Format(NamedTuple):
    codec: str
    """`LINEAR`, which is little-endian, or a name in `CODECS`."""
    rate: int

    def encoder(self) -> Callable[[Samples], bytes]:
        """Takes 20 ms at a time."""
        return to_pcm16 if self.codec == LINEAR else Encoder(self.codec).encode

    def decoder(self, rate: int) -> Callable[[bytes], Samples]:
        """Takes a stream cut anywhere, and gives it at `rate`."""
        if self.codec != LINEAR:
            return Decoder(self.codec, rate).decode
        resampler = Resampler(self.rate, rate)
        # The resampler keeps a little back. Without these 5 ms of silence ahead of the stream,
        # each frame of the call would wait for the next message to complete it.
        rest = bytes(0 if self.rate == rate else self.rate // 200 * 2)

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
