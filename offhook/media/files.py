"""Audio files: their formats, the one encoder, and whole files by name."""

import math
import struct
from contextlib import closing
from pathlib import Path
from typing import IO, Literal, NamedTuple

import av
import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.media import uploads
from offhook.media.pcm import to_frame

FileFormat = Literal["wav", "pcm", "flac", "mp3", "aac", "opus"]


class Container(NamedTuple):
    media_type: str
    muxer: str
    codec: str
    bit_rate: int = 0

    @property
    def sample_rates(self) -> list[int]:
        """The only sample rates that its codec takes, or none if it takes any."""
        return sorted(av.Codec(self.codec, "w").audio_rates or ())

    def nearest_sample_rate(self, sample_rate: int) -> int:
        rates = self.sample_rates or [sample_rate]
        return next((each for each in rates if each >= sample_rate), rates[-1])


CONTAINERS: dict[FileFormat, Container] = {
    "wav": Container("audio/wav", "wav", "pcm_s16le"),
    "pcm": Container("audio/pcm", "s16le", "pcm_s16le"),
    "flac": Container("audio/flac", "flac", "flac"),
    "mp3": Container("audio/mpeg", "mp3", "libmp3lame", 64_000),
    "aac": Container("audio/aac", "adts", "aac", 64_000),
    "opus": Container("audio/ogg", "ogg", "libopus", 48_000),
}
_SUFFIXES = {f".{name}": name for name in CONTAINERS if name != "pcm"}
_SUFFIXES |= {".m4a": "aac", ".ogg": "opus"}


class Writer:
    """Encodes into a file that can seek, so that its header tells its length. It blocks.

    The same samples give the same bytes. A sample rate that the codec does not take is converted.
    """

    def __init__(
        self, file: IO[bytes], format: FileFormat, sample_rate: int, muxer: str | None = None
    ) -> None:
        kind = CONTAINERS[format]
        exact = {"fflags": "+bitexact"}
        self._output = av.open(file, "w", muxer or kind.muxer, container_options=exact)
        options = {"flags": "+bitexact", "b": str(kind.bit_rate)}
        encoded_at = kind.nearest_sample_rate(sample_rate)
        stream = self._output.add_stream(kind.codec, encoded_at, options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        self._stream = stream
        self._sample_rate = sample_rate
        self._written = 0

    def write(self, samples: Samples) -> None:
        if len(samples):
            frame = to_frame(samples, self._sample_rate, self._written)
            self._output.mux(self._stream.encode(frame))
            self._written += len(samples)

    def close(self) -> None:
        with self._output:
            self._output.mux(self._stream.encode(None))


def wav_header(sample_rate: int, size: int | None = None, channels: int = 1) -> bytes:
    """What opens `size` bytes of 16-bit samples, or a stream whose length is not known."""
    whole, data = (0xFFFFFFFF, 0xFFFFFFFF) if size is None else (size + 36, size)
    step = 2 * channels
    form = struct.pack("<IHHIIHH", 16, 1, channels, sample_rate, step * sample_rate, step, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", whole, b"WAVEfmt ", form, b"data", data)


def read(path: str | Path, sample_rate: int) -> Samples:
    """A whole file, mixed to mono at `sample_rate`."""
    try:
        with open(path, "rb") as file:
            return np.concatenate(list(uploads.decode(file, math.inf, sample_rate)))
    except OSError as error:
        raise OffhookError(f"cannot read {path}: {error.strerror}") from None
    except OffhookError as error:
        raise OffhookError(f"cannot read {path}: {error}") from None


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise OffhookError(f"cannot write {path}: its name must end in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise OffhookError(f"cannot write {path}: there is no folder {path.parent}")


def write(path: str | Path, samples: Samples, sample_rate: int) -> None:
    """Write a file in the format that its name ends with."""
    check_writable(path := Path(path))
    suffix = path.suffix.lower()
    muxer = "ipod" if suffix == ".m4a" else None
    try:
        with (
            path.open("wb") as file,
            closing(Writer(file, _SUFFIXES[suffix], sample_rate, muxer)) as writer,
        ):
            writer.write(samples)
    except (OSError, av.FFmpegError) as error:
        raise OffhookError(f"cannot write {path}: {error.strerror}") from error
