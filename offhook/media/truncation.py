"""Whether a file ends where its own structure says that it does. FFmpeg does not tell."""

import re
import struct
from typing import IO

_PLACEHOLDER = 2**29  # a length this large is what a writer that streams puts in for "unknown"
_MAX_CHUNKS = 100_000
_CHUNK = re.compile(rb"\0?([\w ]{3}.)(....)", re.DOTALL)  # a pad byte, a name and a length
_TAGS = (b"ID3", b"TAG", b"APE")
_LEAST_AUDIO = 1_024  # bytes
_BOXES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"skip", b"wide", b"uuid", b"sidx", b"meta")
_LONGEST_OGG_PAGE = 65_307
_ASF = bytes.fromhex("3026b2758e66cf11")  # a WMA file's header
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT = 0x18538067  # the element that holds all of a WebM file but its header
_MAX_ELEMENTS = 2_000_000


def ends_early(file: IO[bytes]) -> bool:
    """False for a format with no lengths to go by, such as MP3."""
    size, head = file.seek(0, 2), _read(file, 0, 28)
    if head.startswith(b"RIFF"):
        return _chunks_end(file, 12, "<4sI", b"data") > size
    if head.startswith(b"RF64"):
        return size < 8 + int.from_bytes(head[20:], "little") < 2**62
    if head.startswith(b"FORM"):
        return _chunks_end(file, 12, ">4sI", b"SSND") > size
    if head.startswith(b"caff"):
        return _chunks_end(file, 8, ">4sQ", b"data", align=1) > size
    if head[4:8] == b"ftyp":
        return _boxes_end(file, size) > size
    if head.startswith(b"OggS"):
        return _pages_end(file, size) > size
    if head.startswith(b"\x1aE\xdf\xa3"):
        return _elements_end(file, size) > size
    if head.startswith(_ASF):
        properties = _read(file, 0, 2**16).partition(_ASF_PROPERTIES)[2]
        return size < int.from_bytes(properties[24:32], "little") < 2**62
    return False


def runs_on(file: IO[bytes]) -> bool:
    """Whether a WAV file holds more audio than it states, as when its recorder crashed."""
    if _read(file, 0, 4) != b"RIFF" or not (end := _chunks_end(file, 12, "<4sI", b"data")):
        return False
    rest = file.seek(0, 2) - end
    chunk = _CHUNK.match(_read(file, end, 9))
    tagged = chunk and (chunk[1][:3] in _TAGS or int.from_bytes(chunk[2], "little") <= rest)
    return rest > _LEAST_AUDIO and not (chunk and tagged and chunk[1] != b"RIFF")


def _read(file: IO[bytes], at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _chunks_end(file: IO[bytes], at: int, layout: str, audio: bytes, align: int = 2) -> int:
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


def _pages_end(file: IO[bytes], size: int) -> int:
    """Where the last page of an Ogg file ends. A live stream need not mark its last one."""
    start = max(0, size - _LONGEST_OGG_PAGE)
    tail = _read(file, start, _LONGEST_OGG_PAGE)
    if (at := tail.rfind(b"OggS\0")) < 0:
        return 0
    segments = int.from_bytes(tail[at + 26 : at + 27])
    return start + at + 27 + segments + sum(tail[at + 27 : at + 27 + segments])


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
