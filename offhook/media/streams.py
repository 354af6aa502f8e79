"""Decodes a speech service's bytes as they arrive, whatever their label says.

FFmpeg decodes everything, but its probe cannot pick the format in time: it reads 2 KiB of a
compressed stream and 64 KiB of WAV, and gives up on bare samples only after 1 MiB.
"""

import asyncio
import re
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from queue import SimpleQueue

import av

from offhook.core.audio import Samples
from offhook.media.wav import HEADER, BadAudio, Layout, PcmReader, WavReader, mono

_HEAD = 32  # bytes that tell the formats apart: under a millisecond of raw audio
_DEMUXER = re.compile(
    rb"(?P<ogg>OggS)|(?P<flac>fLaC)|(?P<matroska>\x1aE\xdf\xa3)|(?P<mp4>....ftyp)"
    rb"|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])|(?P<aac>\xff[\xf0\xf1\xf8\xf9])",
    re.DOTALL,
)
_TWO_FRAMES = 4_096  # bytes that hold them at any usual bit rate


class Peekable:
    """Chunks of bytes, whose start can be looked at before they are read."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._head = b""

    async def peek(self, count: int = _HEAD) -> bytes:
        while len(self._head) < count and (chunk := await anext(self._chunks, None)) is not None:
            self._head += chunk
        return self._head[:count]

    def __aiter__(self) -> "Peekable":
        return self

    async def __anext__(self) -> bytes:
        head, self._head = self._head, b""
        while not head:
            head = await anext(self._chunks)
        return head


async def decode(
    body: Peekable, raw: Callable[[], Layout] | None, wav: WavReader | None = None
) -> AsyncGenerator[tuple[Samples, int], None]:
    """Yield mono samples and their rate as the bytes arrive, or raise `BadAudio`.

    Bytes of no known format are PCM16 in the layout that `raw` gives, or without it an error.
    Give a `wav` reader to see afterwards what the header stated.
    """
    if not (head := await body.peek()):
        return
    if HEADER.match(head):
        reader: WavReader | PcmReader = wav or WavReader()
    elif demuxer := await _demuxer(body):
        async with aclosing(_decompress(body, demuxer)) as frames:
            async for frame in frames:
                yield frame
        return
    elif _is_text(head):
        text = (await body.peek(4096)).decode(errors="replace").strip()
        raise BadAudio("a web page") if text[:1] == "<" else BadAudio("text", text)
    elif raw:
        reader = PcmReader(*raw())
    else:
        raise BadAudio("bytes of no known format")
    async for chunk in body:
        for piece in reader.feed(chunk):
            yield piece
    for piece in reader.flush():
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


class _Pipe:
    """FFmpeg pulls its input and blocks, so it reads this on a thread."""

    def __init__(self) -> None:
        self.chunks: SimpleQueue[bytes] = SimpleQueue()
        self.hungry = asyncio.Event()
        self.ended = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._rest = b""

    def read(self, size: int = -1) -> bytes:
        if not self._rest and not self.ended.is_set():
            self._loop.call_soon_threadsafe(self.hungry.set)
            self._rest = self.chunks.get()
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

    def end(self) -> None:
        self.ended.set()
        self.chunks.put(b"")


def _frames(pipe: _Pipe, demuxer: str) -> Generator[tuple[Samples, int], None, None]:
    options = {"probesize": "32", "analyzeduration": "1"}  # or it reads seconds before it starts
    try:
        with av.open(pipe, "r", format=demuxer, options=options) as source:
            for packet in source.demux(source.streams.audio[0]):
                for frame in packet.decode():
                    yield mono(frame, frame.layout.nb_channels), frame.sample_rate
    except (av.FFmpegError, IndexError):
        raise BadAudio(f"{demuxer} that cannot be decoded") from None


async def _decompress(body: Peekable, demuxer: str) -> AsyncGenerator[tuple[Samples, int], None]:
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
                if chunk := await anext(body, b""):
                    pipe.chunks.put(chunk)
                else:
                    pipe.end()
            if (frame := step.result()) is None:
                return
            yield frame
    finally:
        if step:
            step.cancel()
        pipe.end()
        thread.submit(frames.close)
        thread.shutdown(wait=False)
