"""Decodes a stranger's audio file, a block at a time."""

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import groupby
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from offhook.core.audio import HEARING_RATE, Samples
from offhook.core.errors import OffhookError
from offhook.media.pcm import from_pcm16
from offhook.media.resampler import Converter
from offhook.media.wav import RATES

FORMATS = "wav, mp3, m4a, mp4, aac, ogg, opus, webm, flac, aiff, caf, amr or wma"

# No playlist, which would have FFmpeg open what it names, and no decoder for pictures.
_DEMUXERS = "wav,w64,mp3,mov,aac,ogg,matroska,flac,aiff,caf,au,amr,asf,mpeg"
_DECODERS = re.compile(
    r"(ad)?pcm_|mp[123]|aac|alac|flac|vorbis|(lib)?opus|speex|amr|libopencore|gsm|wma|e?ac3|g72"
)
_ALLOWED = {
    "format_whitelist": _DEMUXERS,
    "protocol_whitelist": "none",
    "codec_whitelist": ",".join(filter(_DECODERS.match, av.codecs_available)),
}
_BLOCK = 2 * HEARING_RATE


def decode(
    file: IO[bytes], longest: float, rate: int = HEARING_RATE
) -> Generator[Samples, None, None]:
    """Mono audio at `rate`, of at most `longest` seconds. Each step blocks.

    The content tells the format. A file that is cut short gives as much as it holds.
    """
    try:
        container = av.open(file, "r", container_options=_ALLOWED, metadata_errors="replace")
    except (av.FFmpegError, OSError, ValueError):
        raise OffhookError(f"the file is damaged, or is not one of {FORMATS}") from None
    with container:
        if not container.streams.audio:
            raise OffhookError("the file has no audio track")
        block, total = bytearray(), 0
        for data in _mono(container, rate):
            block += data
            total += len(data) // 2
            if total > longest * rate:
                raise OffhookError(f"the audio may last at most {longest:,.0f} s")
            if len(block) >= 2 * _BLOCK:
                yield from_pcm16(bytes(block))
                block.clear()
        if not total:
            raise OffhookError("the file holds no audio that can be decoded")
        yield from_pcm16(bytes(block))


def _mono(container: InputContainer, rate_out: int) -> Iterator[bytes]:
    """Files that were joined end to end may change their rate or channels on the way."""
    runs = groupby(_frames(container), lambda f: (f.sample_rate, f.layout.name, f.format.name))
    for (rate, layout, _), frames in runs:
        if rate not in RATES:
            raise OffhookError(f"the rate must be {RATES[0]:,} to {RATES[-1]:,} Hz, not {rate:,}")
        resampler = Converter(rate_out, "s16")  # a mix to s16 keeps the level
        try:
            for frame in frames:
                yield from map(_bytes, resampler.resample(frame))
            yield from map(_bytes, resampler.resample(None))
        except av.FFmpegError:
            raise OffhookError(f"the file's channels ({layout}) cannot be mixed") from None


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """As a player does, skip a damaged packet, and end where the file cannot be followed."""
    with suppress(av.FFmpegError):
        for packet in container.demux(container.streams.audio[0]):
            with suppress(av.FFmpegError):
                yield from packet.decode()


def _bytes(frame: av.AudioFrame) -> bytes:
    return frame.to_ndarray().astype(np.dtype("<i2")).tobytes()
