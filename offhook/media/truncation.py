"""Whether a file ends where it should. FFmpeg names its format, but reads a cut file in silence."""

import re
import struct
from typing import IO

import av

SLACK = 0.25  # seconds by which a whole file's packets may differ from its length
_PLACEHOLDER = 2**29  # a length this large is what a writer that streams puts in for "unknown"
_CHUNKED = {  # where the chunks begin, their header, the one that holds audio, their alignment
    "wav": (12, "<4sI", b"data", 2),
    "aiff": (12, ">4sI", b"SSND", 2),
    "caf": (8, ">4sQ", b"data", 1),
}
_MAX_CHUNKS = 100_000
_CHUNK = re.compile(rb"\0?([\w ]{3}.)(....)", re.DOTALL)  # a pad byte, a name and a length
_TAGS = (b"ID3", b"TAG", b"APE")
_LEAST_AUDIO = 1_024  # bytes
_BOXES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"skip", b"wide", b"uuid", b"sidx", b"meta")
_LONGEST_OGG_PAGE = 65_307
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT = 0x18538067  # the element that holds all of a WebM file but its header
_MAX_ELEMENTS = 2_000_000


def is_cut(file: IO[bytes], kind: str, last: "av.Packet[av.AudioStream]", missing: float) -> bool:
    """`kind` is the demuxer. `missing` is FFmpeg's duration less that of all the packets."""
    size = file.seek(0, 2)
    match kind:
        case "wav" if _read(file, 0, 4) == b"RF64":
            return size < 8 + int.from_bytes(_read(file, 20, 8), "little") < 2**62
        case "wav" | "aiff" | "caf":
            return _audio_end(file, *_CHUNKED[kind]) > size
        case "mov":
            return _boxes_end(file, size) > size
        case "ogg":
            return _ends_inside_a_page(_read(file, max(0, size - _LONGEST_OGG_PAGE), size))
        case "matroska":
            return _elements_end(file, size) > size
        case "asf":
            properties = _read(file, 0, 2**16).partition(_ASF_PROPERTIES)[2]
            return size < int.from_bytes(properties[24:32], "little") < 2**62
        case "mp3" | "aac":
            data = bytes(last)  # the parser gives back only a whole frame
            if data[0] == 0xFF and not av.CodecContext.create(kind, "r").parse(data):
                return True
            return kind == "mp3" and missing > SLACK and _counts_its_frames(file)
        case "flac" | "amr":
            try:
                return (kind == "flac" and missing > 0.0025) or not last.decode()
            except av.FFmpegError:
                return True
    return False


def runs_on(file: IO[bytes]) -> bool:
    """Whether a WAV file holds more audio than it states, as when its recorder crashed."""
    if _read(file, 0, 4) != b"RIFF" or not (end := _audio_end(file, *_CHUNKED["wav"])):
        return False
    rest = file.seek(0, 2) - end
    chunk = _CHUNK.match(_read(file, end, 9))
    tagged = chunk and (chunk[1][:3] in _TAGS or int.from_bytes(chunk[2], "little") <= rest)
    return rest > _LEAST_AUDIO and not (chunk and tagged and chunk[1] != b"RIFF")


def _read(file: IO[bytes], at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _audio_end(file: IO[bytes], at: int, layout: str, audio: bytes, align: int) -> int:
    """Where the audio of a WAV, AIFF or CAF file ends, or 0 if it does not say."""
    header = struct.Struct(layout)
    for _ in range(_MAX_CHUNKS):
        if len(data := _read(file, at, header.size)) < header.size:
            break
        name, length = header.unpack(data)
        if length >= _PLACEHOLDER:
            break
        at += header.size + int(length)
        if name == audio:
            return at
        at += length % align
    return 0


def _boxes_end(file: IO[bytes], size: int) -> int:
    """Where the last box of an MP4 file ends. What follows the boxes is no part of it."""
    at = 0
    for _ in range(_MAX_CHUNKS):
        data = _read(file, min(at, size), 16)
        length = int.from_bytes(data[:4])
        length = int.from_bytes(data[8:]) if length == 1 else length
        if length < 8 or data[4:8] not in _BOXES:
            break
        at += length
    return at


def _counts_its_frames(file: IO[bytes]) -> bool:
    """Whether an MP3 file's first frame, after any ID3 tag, is an index of the others."""
    head, tag = _read(file, 0, 10), 0
    if head.startswith(b"ID3"):
        tag = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    return bool(re.search(b"Xing|Info|VBRI", _read(file, tag, 48)))


def _ends_inside_a_page(tail: bytes) -> bool:
    """Of an Ogg file. A live stream need not mark its last page, so only its size tells."""
    page = tail[tail.rfind(b"OggS\0") :]
    segments = int.from_bytes(page[26:27])
    return page[:4] == b"OggS" and len(page) < 27 + segments + sum(page[27 : 27 + segments])


def _elements_end(file: IO[bytes], size: int) -> int:
    """Where the last element of a WebM file ends."""
    at = 0
    for _ in range(_MAX_ELEMENTS):
        if at >= size:
            break
        data = _read(file, at, 12).ljust(12, b"\x80")
        # The number of leading zeros in each of an element's id and size gives its width.
        width = 9 - data[0].bit_length()
        if width > 4 or not data[width]:
            break
        size_width = 9 - data[width].bit_length()
        unknown = 2 ** (7 * size_width) - 1
        length = int.from_bytes(data[width : width + size_width]) & unknown
        at += width + size_width
        if length != unknown:  # a live recorder leaves sizes open, so look inside those
            at += length
            if int.from_bytes(data[:width]) == _SEGMENT:
                break
    return at
