"""Decodes a stream of bytes by what it really holds, since servers mislabel their bodies."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from queue import SimpleQueue

import av

from offhook.core.audio import Samples
from offhook.engines.service import error_message
from offhook.media.wav import HEADER, BadAudio, PcmReader, WavReader, mono

_HEAD = 32  # bytes that tell the formats apart: under a millisecond of raw audio
_MAGIC = {b"ID3": "mp3", b"OggS": "ogg", b"fLaC": "flac", b"\x1aE\xdf\xa3": "matroska"}
_MP3_KBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG-1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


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
    body: Peekable, rate: int, channels: int = 1, raw: bool = True, wav: WavReader | None = None
) -> AsyncGenerator[tuple[Samples, int], None]:
    """Yield mono samples and their rate as the bytes arrive, or raise `BadAudio`.

    Bytes of no known format are PCM16 of `rate` and `channels`, if `raw` allows that.
    Give a `wav` reader to see afterwards what the header stated.
    """
    head = await body.peek()
    if HEADER.match(head):
        reader: WavReader | PcmReader = wav or WavReader()
    elif container := await _container(body):
        async with aclosing(_decompress(body, container)) as frames:
            async for frame in frames:
                yield frame
        return
    elif _is_text(head):
        text = (await body.peek(4096)).decode(errors="replace").strip()
        raise BadAudio("a web page" if text[:1] == "<" else f"text ({error_message(text)!r})")
    elif raw or not head:
        reader = PcmReader(rate, channels)
    else:
        raise BadAudio("bytes of no known format")
    async for chunk in body:
        for piece in reader.feed(chunk):
            yield piece
    for piece in reader.flush():
        yield piece


async def is_raw(body: Peekable) -> bool:
    """Whether `decode` would take these bytes for bare samples."""
    head = await body.peek()
    return bool(head) and not (HEADER.match(head) or await _container(body) or _is_text(head))


async def _container(body: Peekable) -> str | None:
    head = await body.peek()
    for magic, name in _MAGIC.items():
        if head.startswith(magic):
            return name
    if head[4:8] == b"ftyp":
        return "mp4"
    # Raw samples can look like one frame header, but hardly like two that are a frame apart.
    if length := frame_length(head):
        following = (await body.peek(length + 6))[length:]
        if following[:2] == head[:2] and frame_length(following) and head[:2] != head[2:4]:
            return "mp3" if head[1] & 6 else "aac"
    return None


def frame_length(head: bytes) -> int:
    """Bytes in the MP3 or ADTS frame that starts here, or 0 if none does."""
    if len(head) < 6 or head[0] != 0xFF:
        return 0
    if head[1] & 0xF6 == 0xF0:
        return int.from_bytes(head[3:6]) >> 5 & 0x1FFF
    version, rate_index = head[1] >> 3 & 3, head[2] >> 2 & 3
    if head[1] & 0xE6 != 0xE2 or version == 1 or rate_index == 3:
        return 0
    rate = (44_100, 48_000, 32_000)[rate_index] >> (2, 0, 1, 0)[version]
    kbits = _MP3_KBITS[version == 3][head[2] >> 4]
    return kbits and (144_000 if version == 3 else 72_000) * kbits // rate + (head[2] >> 1 & 1)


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


def _frames(pipe: _Pipe, container: str) -> Generator[tuple[Samples, int], None, None]:
    options = {"probesize": "32", "analyzeduration": "1"}  # or it reads seconds before it starts
    try:
        with av.open(pipe, "r", format=container, options=options) as source:
            for packet in source.demux(source.streams.audio[0]):
                for frame in packet.decode():
                    yield mono(frame, frame.layout.nb_channels), frame.sample_rate
    except (av.FFmpegError, IndexError):
        raise BadAudio(f"{container} that cannot be decoded") from None


async def _decompress(body: Peekable, container: str) -> AsyncGenerator[tuple[Samples, int], None]:
    pipe, thread = _Pipe(), ThreadPoolExecutor(1, "offhook-decoder")
    frames, loop = _frames(pipe, container), asyncio.get_running_loop()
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
