"""Decodes a speech service's bytes as they arrive, whatever their label says.

FFmpeg decodes everything, but its probe cannot pick the format in time: it reads 2 KiB of a
compressed stream and 64 KiB of WAV, and gives up on bare samples only after 1 MiB.
"""

import asyncio
import re
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from queue import SimpleQueue
from typing import NamedTuple

import av

from offhook.core.audio import Samples
from offhook.core.errors import Failure
from offhook.media.pcm import SAMPLE_RATES, mix

Audio = AsyncGenerator[tuple[Samples, int], None]
"""Mono samples, with their sample rate."""

_HEAD = 32  # bytes that tell the formats apart: under a millisecond of raw audio
_DEMUXER = re.compile(
    rb"(?P<ogg>OggS)|(?P<flac>fLaC)|(?P<matroska>\x1aE\xdf\xa3)|(?P<mp4>....ftyp)"
    rb"|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])|(?P<aac>\xff[\xf0\xf1\xf8\xf9])",
    re.DOTALL,
)
_TWO_FRAMES = 4_096  # bytes that hold them at any usual bit rate
_WAV = re.compile(rb"(?:RIFF|RF64)....WAVE", re.DOTALL)
_MAYBE_WAV = re.compile(_WAV.pattern + rb"|(R|RI|RIF|RIFF.{0,7})\Z", re.DOTALL)
_TRAILER = re.compile(rb"(.?)(RIFF|LIST|id3 |ID3 |cue |JUNK|bext|iXML|C2PA)", re.DOTALL)
_CODECS = {(1, 8): "u8", (1, 16): "s16le", (1, 24): "s24le", (1, 32): "s32le"}  # by tag and bits
_CODECS |= {(3, 32): "f32le", (3, 64): "f64le", (6, 8): "alaw", (7, 8): "mulaw"}
_EXTENSIBLE = 0xFFFE  # the tag of a WAV file that gives its true tag later
_LONGEST_CHUNK = 2**20  # bytes of anything but audio


class BadAudio(Failure):
    """The summary names what came instead of audio, such as "a WAV file with no format"."""


class Layout(NamedTuple):
    sample_rate: int
    channels: int = 1


class Peekable:
    """Chunks of bytes, whose start can be looked at before they are read."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self.buffer = b""

    async def peek(self, count: int = _HEAD) -> bytes:
        while len(self.buffer) < count and (chunk := await anext(self._chunks, None)) is not None:
            self.buffer += chunk
        return self.buffer[:count]

    async def read(self, count: int) -> bytes:
        """Fewer than `count` bytes only at the end."""
        data, self.buffer = await self.peek(count), self.buffer[count:]
        return data

    def __aiter__(self) -> "Peekable":
        return self

    async def __anext__(self) -> bytes:
        if not await self.peek(1):
            raise StopAsyncIteration
        return await self.read(len(self.buffer))


async def decode(
    body: Peekable,
    raw: Callable[[], Layout] | None,
    on_header: Callable[[Layout], None] = lambda layout: None,
) -> Audio:
    """Yield audio as the bytes arrive, or raise `BadAudio`.

    Bytes of no known format are PCM16 in the layout that `raw` gives, or without it an error.
    `on_header` is told what each WAV header states.
    """
    if not (head := await body.peek()):
        return
    if _WAV.match(head):
        audio = _decode_wav(body, on_header)
    elif demuxer := await _demuxer(body):
        audio = _decompress(body, demuxer)
    elif _is_text(head):
        text = (await body.peek(4096)).decode(errors="replace").strip()
        raise BadAudio("a web page") if text[:1] == "<" else BadAudio("text", text)
    elif raw:
        audio = _decode_pcm(body, *raw())
    else:
        raise BadAudio("bytes of no known format")
    async with aclosing(audio):
        async for piece in audio:
            yield piece


async def _demuxer(body: Peekable) -> str | None:
    head = await body.peek()
    name = (match := _DEMUXER.match(head)) and match.lastgroup
    if not name or head[0] != 0xFF:
        return name
    # A sample can look like the header of a frame, so FFmpeg's parser must find two in a row.
    for count in range(512, _TWO_FRAMES + 1, 512):
        frames = av.CodecContext.create(name, "r").parse(await body.peek(count))
        if len(frames) > 1:
            return name if bytes(frames[1])[:2] == head[:2] != head[2:4] else None
    return None


def _is_text(head: bytes) -> bool:
    text = "".join(head.decode("utf-8-sig", "replace").rstrip("\ufffd").split())
    varied = len(set(text)) > 2 or text in ("{}", "[]", "ok", "OK")
    return varied and len(text) > len(head) // 4 and text.isprintable() and "\ufffd" not in text


async def _decode_pcm(
    chunks: AsyncIterator[bytes], sample_rate: int, channels: int, tag: int = 1, bits: int = 16
) -> Audio:
    """`tag` is a WAV header's number for the kind of sample."""
    if (tag, bits) not in _CODECS:
        raise BadAudio(f"WAV audio of format {tag} with {bits} bits, which is not supported")
    if sample_rate not in SAMPLE_RATES or not 1 <= channels <= 8:
        raise BadAudio(f"audio of {channels} channels at {sample_rate} Hz")
    codec = av.CodecContext.create(f"pcm_{_CODECS[tag, bits]}", "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout, data = sample_rate, "mono", b""
    async for chunk in chunks:
        data += chunk
        if whole := len(data) - len(data) % (channels * bits // 8):
            for frame in codec.decode(av.Packet(data[:whole])):
                yield _mono(frame, channels), sample_rate
            data = data[whole:]


async def _decode_wav(body: Peekable, on_header: Callable[[Layout], None]) -> Audio:
    """One WAV file, or several end to end."""
    stated = None
    while len(head := await body.read(8)) == 8:
        name, size = struct.unpack("<4sI", head)
        if name == b"data":
            if not stated:
                raise BadAudio("a WAV file with no format")
            async for piece in _decode_pcm(_wav_samples(body, size), *stated):
                yield piece
            continue
        size = 4 if name in (b"RIFF", b"RF64") else size + size % 2
        if size > _LONGEST_CHUNK:
            raise BadAudio("a WAV file with a broken header")
        chunk = (await body.read(size)).ljust(26, b"\0")
        if name == b"fmt ":
            tag, channels, sample_rate, bits, true_tag = struct.unpack_from("<HHI6xH8xH", chunk)
            stated = sample_rate, channels, true_tag if tag == _EXTENSIBLE else tag, bits
            on_header(Layout(sample_rate, channels))


async def _wav_samples(body: Peekable, size: int) -> AsyncIterator[bytes]:
    """The bytes of a data chunk that claims to have `size`.

    A server that streams cannot know the size, so it writes a placeholder or that of its first
    chunk, or starts a new file with every chunk. A header is therefore looked for everywhere.
    """
    left = size or 2**63
    while await body.peek(1):
        if not left:
            if (trailer := _TRAILER.match(await body.peek(5))) or len(body.buffer) < 5:
                await body.read(len(trailer[1]) if trailer else 4)  # padding
                return
            left = 2**63
        if _MAYBE_WAV.match(body.buffer) and _WAV.match(await body.peek(12)):
            return
        header = _MAYBE_WAV.search(body.buffer, 1)
        data = await body.read(min(left, header.start() if header else len(body.buffer)))
        left -= len(data)
        yield data


def _mono(frame: av.AudioFrame, channels: int) -> Samples:
    raw = frame.to_ndarray()
    rows = raw.T if frame.format.is_planar else raw.reshape(-1, channels)
    full_scale = 1 if raw.dtype.kind == "f" else 2 ** (8 * raw.itemsize - 1)
    return mix(rows - 128.0 if raw.dtype.kind == "u" else rows, full_scale)


class _Pipe:
    """FFmpeg pulls its input and blocks, so it reads this on a thread. An empty chunk ends it."""

    def __init__(self) -> None:
        self.chunks: SimpleQueue[bytes] = SimpleQueue()
        self.hungry = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._rest, self._ended = b"", False

    def read(self, size: int = -1) -> bytes:
        if not (self._rest or self._ended):
            if self.chunks.empty():
                self._loop.call_soon_threadsafe(self.hungry.set)
            self._rest = self.chunks.get()
            self._ended = not self._rest
        data, self._rest = self._rest[:size], self._rest[size:]
        return data


def _frames(pipe: _Pipe, demuxer: str) -> Generator[tuple[Samples, int], None, None]:
    options = {"probesize": "32", "analyzeduration": "1"}  # or it reads seconds before it starts
    try:
        with av.open(pipe, "r", format=demuxer, options=options) as source:
            for packet in source.demux(source.streams.audio[0]):
                for frame in packet.decode():
                    yield _mono(frame, frame.layout.nb_channels), frame.sample_rate
    except (av.FFmpegError, IndexError):
        raise BadAudio(f"{demuxer} that cannot be decoded") from None


async def _decompress(body: Peekable, demuxer: str) -> Audio:
    pipe, thread = _Pipe(), ThreadPoolExecutor(1, "offhook-decoder")
    frames, loop = _frames(pipe, demuxer), asyncio.get_running_loop()
    step: asyncio.Future[tuple[Samples, int] | None] | None = None
    try:
        while True:
            step = loop.run_in_executor(thread, next, frames, None)
            step.add_done_callback(lambda _: pipe.hungry.set())
            while await pipe.hungry.wait():
                pipe.hungry.clear()
                if step.done():
                    break
                pipe.chunks.put(await anext(body, b""))
            if (frame := step.result()) is None:
                return
            yield frame
    finally:
        if step:
            step.cancel()
        pipe.chunks.put(b"")
        thread.submit(frames.close)
        thread.shutdown(wait=False)
