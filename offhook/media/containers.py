"""Speech written in the formats that clients ask for. The same samples give the same bytes."""

import struct
from typing import IO, Literal, NamedTuple

import av

from offhook.core.audio import Samples
from offhook.media.pcm import to_frame

Format = Literal["wav", "pcm", "flac", "mp3", "aac", "opus"]


class Container(NamedTuple):
    media_type: str
    muxer: str
    codec: str
    bit_rate: int = 0

    @property
    def rates(self) -> list[int]:
        """The only rates that its codec takes, or none if it takes any."""
        return sorted(av.Codec(self.codec, "w").audio_rates or ())

    def nearest_rate(self, rate: int) -> int:
        rates = self.rates or [rate]
        return next((each for each in rates if each >= rate), rates[-1])


CONTAINERS: dict[Format, Container] = {
    "wav": Container("audio/wav", "wav", "pcm_s16le"),
    "pcm": Container("audio/pcm", "s16le", "pcm_s16le"),
    "flac": Container("audio/flac", "flac", "flac"),
    "mp3": Container("audio/mpeg", "mp3", "libmp3lame", 64_000),
    "aac": Container("audio/aac", "adts", "aac", 64_000),
    "opus": Container("audio/ogg", "ogg", "libopus", 48_000),
}


class Writer:
    """Encodes into a file that can seek, so that its header tells its length. It blocks."""

    def __init__(self, file: IO[bytes], format: Format, rate: int) -> None:
        kind = CONTAINERS[format]
        self._output = av.open(file, "w", kind.muxer, container_options={"fflags": "+bitexact"})
        options = {"flags": "+bitexact", "b": str(kind.bit_rate)}
        stream = self._output.add_stream(kind.codec, rate, options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        self._stream = stream
        self._rate = rate
        self._written = 0

    def write(self, samples: Samples) -> None:
        if len(samples):
            self._output.mux(self._stream.encode(to_frame(samples, self._rate, self._written)))
            self._written += len(samples)

    def close(self) -> None:
        with self._output:
            self._output.mux(self._stream.encode(None))


def endless_wav_header(rate: int) -> bytes:
    """What opens a stream of mono 16-bit samples whose length is not known."""
    unknown = 0xFFFFFFFF
    form = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", unknown, b"WAVEfmt ", form, b"data", unknown)
