"""Uncompressed audio, read from bytes that arrive in slices of any size."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import Failure

RATES = range(4_000, 384_001)
_CODECS = {  # by WAV format tag and bits a sample
    (1, 8): "pcm_u8",
    (1, 16): "pcm_s16le",
    (1, 24): "pcm_s24le",
    (1, 32): "pcm_s32le",
    (3, 32): "pcm_f32le",
    (3, 64): "pcm_f64le",
    (6, 8): "pcm_alaw",
    (7, 8): "pcm_mulaw",
}
_EXTENSIBLE = 0xFFFE
_LONGEST_CHUNK = 2**20  # bytes of anything but audio
HEADER = re.compile(rb"(?:RIFF|RF64)....WAVE", re.DOTALL)
_HEADER_BEGUN = re.compile(rb"(R|RI|RIF|RIFF.{0,7})\Z", re.DOTALL)
_TRAILERS = (b"RIFF", b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK", b"bext", b"iXML", b"C2PA")


class BadAudio(Failure):
    """The summary names what came instead of audio, such as "a WAV file with no format"."""


class Layout(NamedTuple):
    rate: int
    channels: int = 1


class PcmReader:
    """Headerless samples, mixed to mono. Part of a sample waits for the rest."""

    def __init__(self, sample_rate: int, channels: int = 1, tag: int = 1, bits: int = 16) -> None:
        if (tag, bits) not in _CODECS:
            raise BadAudio(f"WAV audio of format {tag} with {bits} bits, which is not supported")
        if sample_rate not in RATES or not 1 <= channels <= 8:
            raise BadAudio(f"audio of {channels} channels at {sample_rate} Hz")
        self._channels, self._step = channels, channels * bits // 8
        codec = av.CodecContext.create(_CODECS[tag, bits], "r")
        assert isinstance(codec, av.AudioCodecContext)
        codec.sample_rate, codec.layout = sample_rate, "mono"
        self._codec = codec
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[Samples, int]]:
        data = self._rest + data
        whole = len(data) - len(data) % self._step
        self._rest = data[whole:]
        for frame in self._codec.decode(av.Packet(data[:whole])) if whole else ():
            yield mono(frame, self._channels), frame.sample_rate

    def flush(self) -> Iterator[tuple[Samples, int]]:
        yield from ()


class WavReader:
    """A WAV stream, or several end to end.

    A server that streams cannot know the length, so it writes a placeholder, or starts a new
    file with every chunk. A header is therefore looked for everywhere, whatever the length says.
    """

    def __init__(self) -> None:
        self.layout: Layout | None = None
        """As the last header stated it."""
        self._buffer = b""
        self._pcm: PcmReader | None = None
        self._in_audio = False
        self._left: int | None = None  # bytes of audio, where the header can be believed

    def feed(self, data: bytes) -> Iterator[tuple[Samples, int]]:
        self._buffer += data
        while True:
            before = len(self._buffer), self._in_audio, self._left
            if self._pcm and self._in_audio:
                yield from self._pcm.feed(self._audio())
            else:
                self._chunk()
            if before == (len(self._buffer), self._in_audio, self._left):
                return

    def flush(self) -> Iterator[tuple[Samples, int]]:
        if self._pcm and self._in_audio and self._left != 0:
            yield from self._pcm.feed(self._buffer)

    def _audio(self) -> bytes:
        if self._left == 0:
            if self._buffer.startswith(_TRAILERS) or self._buffer[1:].startswith(_TRAILERS):
                self._in_audio = False
                self._take(0 if self._buffer.startswith(_TRAILERS) else 1)  # a pad byte
            elif len(self._buffer) > 4:
                self._left = None  # the length was that of the first chunk only
            return b""
        header = HEADER.search(self._buffer)
        if header and header.start() == 0:
            self._in_audio = False
            return b""
        stop = header or _HEADER_BEGUN.search(self._buffer, max(0, len(self._buffer) - 11))
        count = stop.start() if stop else len(self._buffer)
        if self._left is not None:
            count = min(count, self._left)
            self._left -= count
        return self._take(count)

    def _chunk(self) -> None:
        """Take the next chunk that is not audio, if all of it is here."""
        if len(self._buffer) < 8:
            return
        name, size = struct.unpack_from("<4sI", self._buffer)
        if name == b"data":
            if not self._pcm:
                raise BadAudio("a WAV file with no format")
            self._take(8)
            self._in_audio, self._left = True, size or None
            return
        size = 4 if name in (b"RIFF", b"RF64") else size + size % 2
        if size > _LONGEST_CHUNK:
            raise BadAudio("a WAV file with a broken header")
        if len(self._buffer) >= 8 + size:
            body = self._take(8 + size)[8:].ljust(26, b"\0")
            if name == b"fmt ":
                tag, channels, rate, bits, subtag = struct.unpack_from("<HHI6xH8xH", body)
                self._pcm = PcmReader(rate, channels, subtag if tag == _EXTENSIBLE else tag, bits)
                self.layout = Layout(rate, channels)

    def _take(self, count: int) -> bytes:
        taken, self._buffer = self._buffer[:count], self._buffer[count:]
        return taken


def mono(frame: av.AudioFrame, channels: int) -> Samples:
    """The mean of a frame's channels, whatever its sample format."""
    raw = frame.to_ndarray()
    rows = raw.T if frame.format.is_planar else raw.reshape(-1, channels)
    samples: Samples = rows.mean(axis=1, dtype=np.float32)
    if raw.dtype.kind == "f":
        return np.nan_to_num(samples, posinf=0, neginf=0).clip(-1, 1)
    return samples / np.float32(2 ** (8 * raw.itemsize - 1)) - np.float32(raw.dtype.kind == "u")
