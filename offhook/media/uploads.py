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
from offhook.media.pcm import from_pcm16
from offhook.media.resampler import Converter
from offhook.media.truncation import ends_early, runs_on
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
_BLOCK = 2 * STT_RATE
# The formats whose header states the length. For others FFmpeg may guess it from the bit rate.
_STATED = re.compile("flac|mov|matroska")
_SLACK = 0.25  # seconds by which a whole file may fall short of it
_SHORTEST_PACKET = 0.0025  # seconds that any packet counts for, which bounds the work


def survey(file: IO[bytes], longest: float) -> bool:
    """Refuse a file of over `longest` seconds, and return whether it was cut short. It blocks.

    It adds up the packets without decoding them, so a header that lies makes no difference.
    """
    with _open(file) as container:
        stream, kind = container.streams.audio[0], container.format.name
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        if _STATED.match(kind):
            _check_length(stated or (container.duration or 0) / av.time_base, longest)
        held, last = 0.0, None
        tick = float(stream.time_base or 0)
        with suppress(av.FFmpegError):
            for packet in container.demux(stream):
                if packet.size:
                    held += max((packet.duration or 0) * tick, _SHORTEST_PACKET)
                    _check_length(held - _SLACK, longest)
                    last = packet
        cut = last is not None and _is_partial(last, kind)
    if kind == "flac":
        cut |= held < stated - _SHORTEST_PACKET
    elif kind == "mp3" and _counts_its_frames(file):
        cut |= held < stated - _SLACK
    return cut or ends_early(file)


def _is_partial(packet: "av.Packet[av.AudioStream]", kind: str) -> bool:
    """Whether a file that is only a row of frames ends inside one."""
    if kind in ("mp3", "aac"):
        data = bytes(packet)  # the parser gives back only a whole frame
        return data[0] == 0xFF and not av.CodecContext.create(kind, "r").parse(data)
    if kind in ("flac", "amr"):
        try:
            return not packet.decode()
        except av.FFmpegError:
            return True
    return False


def _counts_its_frames(file: IO[bytes]) -> bool:
    """Whether an MP3 file's first frame, after any ID3 tag, is an index of the others."""
    file.seek(0)
    head, tag = file.read(10), 0
    if head.startswith(b"ID3"):
        tag = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    file.seek(tag)
    return bool(re.search(b"Xing|Info|VBRI", file.read(48)))


def _check_length(seconds: float, longest: float) -> None:
    if seconds > longest:
        raise OffhookError(f"the audio may last at most {longest:,.0f} s")


def _open(file: IO[bytes]) -> InputContainer:
    options = _ALLOWED | ({"ignore_length": "1"} if runs_on(file) else {})
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError, ValueError):
        if ends_early(file):
            raise OffhookError(
                "the file was cut short, and what is left cannot be decoded"
            ) from None
        raise OffhookError(f"the file is damaged, or is not one of {FORMATS}") from None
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
        block, total = bytearray(), 0
        for data in _mono(container, sample_rate):
            block += data
            total += len(data) // 2
            _check_length(total / sample_rate, longest)
            if len(block) >= 2 * _BLOCK:
                yield from_pcm16(bytes(block))
                block.clear()
        if not total:
            raise OffhookError("the file holds no audio that can be decoded")
        yield from_pcm16(bytes(block))


def _mono(container: InputContainer, sample_rate: int) -> Iterator[bytes]:
    """Files that were joined end to end may change their rate or channels on the way."""
    runs = groupby(_frames(container), lambda f: (f.sample_rate, f.layout.name, f.format.name))
    for (rate, layout, _), frames in runs:
        if rate not in RATES:
            raise OffhookError(f"the rate must be {RATES[0]:,} to {RATES[-1]:,} Hz, not {rate:,}")
        resampler = Converter(sample_rate, "s16")  # a mix to s16 keeps the level
        try:
            for frame in chain(frames, [None]):
                yield from (each.to_ndarray().tobytes() for each in resampler.resample(frame))
        except av.FFmpegError:
            raise OffhookError(f"the file's channels ({layout}) cannot be mixed") from None


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """As a player does, skip a damaged packet, and end where the file cannot be followed."""
    with suppress(av.FFmpegError):
        for packet in container.demux(container.streams.audio[0]):
            with suppress(av.FFmpegError):
                yield from packet.decode()
