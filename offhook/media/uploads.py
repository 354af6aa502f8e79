"""Decodes a stranger's audio file, a block at a time."""

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import IO

import av
from av.container import InputContainer

from offhook.core.audio import STT_RATE, Samples
from offhook.core.errors import OffhookError
from offhook.media.pcm import SAMPLE_RATES, from_pcm16
from offhook.media.resampler import Converter
from offhook.media.truncation import SLACK, is_cut, runs_on

_FORMATS = "wav, mp3, m4a, mp4, aac, ogg, opus, webm, flac, aiff, caf, amr or wma"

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
_BLOCK = 2 * STT_RATE
# The formats whose header states the length. For others FFmpeg may guess it from the bit rate.
_STATED = ("flac", "mov", "matroska")
_SHORTEST_PACKET = 0.0025  # seconds that any packet counts for, which bounds the work


def survey(file: IO[bytes], longest: float) -> bool:
    """Refuse a file of over `longest` seconds, and return whether it was cut short. It blocks.

    It adds up the packets without decoding them, so a header that lies makes no difference.
    """
    with _open(file) as container:
        stream, kind = container.streams.audio[0], container.format.name.partition(",")[0]
        tick, held, last = float(stream.time_base or 0), 0.0, None
        stated = (stream.duration or 0) * tick
        if kind in _STATED:
            _check_length(stated or (container.duration or 0) / av.time_base, longest)
        for last in filter(lambda packet: packet.size, _packets(container)):
            held += max((last.duration or 0) * tick, _SHORTEST_PACKET)
            _check_length(held - SLACK, longest)
        return last is not None and is_cut(file, kind, last, stated - held)


def _check_length(seconds: float, longest: float) -> None:
    if seconds > longest:
        raise OffhookError(f"the audio may last at most {longest:,.0f} s")


def _open(file: IO[bytes]) -> InputContainer:
    options = _ALLOWED | ({"ignore_length": "1"} if runs_on(file) else {})
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError, ValueError):
        raise OffhookError(f"the file is damaged, cut short, or not one of {_FORMATS}") from None
    if not container.streams.audio:
        container.close()
        raise OffhookError("the file has no audio track")
    return container


def decode(
    file: IO[bytes], longest: float, sample_rate: int = STT_RATE
) -> Generator[Samples, None, None]:
    """Mono audio at `sample_rate`, of at most `longest` seconds. Each step blocks.

    The content tells the format. A file that is cut short gives as much as it holds.
    """
    with _open(file) as container:
        total = 0
        for frame in _mono(container, sample_rate):
            total += frame.samples
            _check_length(total / sample_rate, longest)
            yield from_pcm16(frame.to_ndarray().tobytes())
        if not total:
            raise OffhookError("the file holds no audio that can be decoded")


def _mono(container: InputContainer, sample_rate: int) -> Iterator[av.AudioFrame]:
    """Files that were joined end to end may change their sample rate or channels on the way."""
    runs = groupby(_frames(container), lambda f: (f.sample_rate, f.layout.name, f.format.name))
    for (own, layout, _), frames in runs:
        if own not in SAMPLE_RATES:
            allowed = f"{SAMPLE_RATES[0]:,} to {SAMPLE_RATES[-1]:,} Hz"
            raise OffhookError(f"the sample rate must be {allowed}, not {own:,}")
        converter = Converter(sample_rate, "s16", _BLOCK)  # a mix to s16 keeps the level
        try:
            for frame in chain(frames, [None]):
                yield from converter.resample(frame)
        except av.FFmpegError:
            raise OffhookError(f"the file's channels ({layout}) cannot be mixed") from None


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """As a player does, skip a damaged packet."""
    for packet in _packets(container):
        with suppress(av.FFmpegError):
            yield from packet.decode()


def _packets(container: InputContainer) -> Iterator["av.Packet[av.AudioStream]"]:
    """They end where the file cannot be followed."""
    with suppress(av.FFmpegError):
        yield from container.demux(container.streams.audio[0])
