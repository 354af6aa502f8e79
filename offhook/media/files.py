"""Audio files, in any format that FFmpeg knows."""

from pathlib import Path

import av
import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.media.pcm import EMPTY, to_frame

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
    resampler = av.AudioResampler("s16", "mono", rate)  # a mix to s16 keeps the level
    try:
        with open(path, "rb") as file, av.open(file, "r") as container:
            if not container.streams.audio:
                raise OffhookError(f"{path} holds no audio")
            frames = [
                out for frame in container.decode(audio=0) for out in resampler.resample(frame)
            ]
    except (OSError, av.FFmpegError) as error:
        raise OffhookError(f"cannot read {path}: {error.strerror}") from error
    frames += resampler.resample(None)
    return np.concatenate([EMPTY, *(frame.to_ndarray()[0] for frame in frames)]) / np.float32(32768)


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
