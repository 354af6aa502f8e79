"""Whole audio files, by name."""

import math
from pathlib import Path

import av
import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.media import uploads
from offhook.media.pcm import to_frame

_CODECS = {
    ".wav": "pcm_s16le",
    ".flac": "flac",
    ".mp3": "mp3",
    ".m4a": "aac",
    ".aac": "aac",
    ".ogg": "libopus",
    ".opus": "libopus",
}


def read(path: str | Path, rate: int) -> Samples:
    """A whole file, mixed to mono at `rate`."""
    try:
        with open(path, "rb") as file:
            return np.concatenate(list(uploads.decode(file, math.inf, rate)))
    except OSError as error:
        raise OffhookError(f"cannot read {path}: {error.strerror}") from None
    except OffhookError as error:
        raise OffhookError(f"cannot read {path}: {error}") from None


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in _CODECS:
        raise OffhookError(f"cannot write {path}: its name must end in {', '.join(_CODECS)}")
    if not path.parent.is_dir():
        raise OffhookError(f"cannot write {path}: there is no folder {path.parent}")


def write(path: str | Path, samples: Samples, rate: int) -> None:
    """Write a file in the format that its name ends with."""
    check_writable(path := Path(path))
    codec = _CODECS[path.suffix.lower()]
    try:
        with av.open(str(path.absolute()), "w") as container:
            stream = container.add_stream(codec, 48_000 if codec == "libopus" else rate)
            assert isinstance(stream, av.AudioStream)
            stream.layout = "mono"
            container.mux(stream.encode(to_frame(samples, rate, 0)) + stream.encode(None))
    except (OSError, av.FFmpegError) as error:
        raise OffhookError(f"cannot write {path}: {error.strerror}") from error
