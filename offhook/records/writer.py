"""Puts one record on the disk. All of it runs on the recorder's thread."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offhook.core.audio import Samples
from offhook.core.events import Event
from offhook.media.pcm import to_pcm16
from offhook.media.resampler import Resampler
from offhook.records import format
from offhook.records.format import AUDIO, PAIR, RATE, TIMELINE, WAV_HEADER, Shortener, wav_header
from offhook.records.redaction import Redactor
from offhook.records.tape import Run


class Batch(NamedTuple):
    lines: list[tuple[str, bool]]
    """Each event as JSON, and whether recording was paused."""
    caller: list[Run]
    agent: list[Run]
    length: int

    @property
    def size(self) -> int:
        """Roughly the bytes of memory that it holds."""
        audio = (piece.nbytes for run in (*self.caller, *self.agent) for piece in run.pieces)
        return sum(size + 128 for size in (*audio, *(len(line) for line, _ in self.lines))) + 1024


class Writer:
    """Both files are whole after every batch, and none is held open between batches."""

    def __init__(self, folder: Path, header: str, rate: int, instructions: str) -> None:
        self.folder = folder
        self._header: str | None = header
        self._resampler = Resampler(rate, RATE)
        self._redactor = Redactor(instructions)
        self._shortener = Shortener()
        self._length = 0

    def write(self, batch: Batch) -> None:
        if self._header:
            self._create(format.parse(self._header))
            self._header = None
        length = min(batch.length, format.MAX_SAMPLES)
        events = []
        for line, paused in batch.lines:
            if event := self._redactor.redact(format.parse(line), paused):
                events.append(self._shortener.shorten(event) if format.is_chat(event) else event)
        if self._length < length == format.MAX_SAMPLES:
            events.insert(0, {"t": round(length / RATE, 3), "type": "audio_full"})
        self._write_audio(batch, length)
        if events:
            with self._open(TIMELINE) as file:
                _append(file, events)

    def _create(self, header: Event) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # if it was removed
        self.folder.mkdir(0o700)
        try:
            with self._open(AUDIO, os.O_CREAT) as file:
                _put(file, wav_header(0), 0)
            with self._open(TIMELINE, os.O_CREAT) as file:
                _append(file, [header])
        except OSError:
            with suppress(OSError):
                for name in (AUDIO, TIMELINE):
                    (self.folder / name).unlink(missing_ok=True)
                self.folder.rmdir()
            raise

    def _write_audio(self, batch: Batch, length: int) -> None:
        with self._open(AUDIO) as file:
            os.ftruncate(file, WAV_HEADER + length * PAIR)  # silence, until something is put there
            for run in batch.caller:
                _fill(file, 0, run.samples, run.end, length)
            for run in batch.agent:
                _fill(file, 1, self._resampler.feed(run.samples), run.end, length)
            _put(file, wav_header(length), 0)  # last, so that it never promises too much
        self._length = length

    @contextmanager
    def _open(self, name: str, flags: int = 0) -> Iterator[int]:
        file = os.open(self.folder / name, os.O_RDWR | flags, 0o600)
        try:
            yield file
        finally:
            os.close(file)


def _fill(file: int, channel: int, samples: Samples, end: int, length: int) -> None:
    start = max(0, end - len(samples))
    if (count := min(end, length) - start) > 0:
        offset = WAV_HEADER + start * PAIR
        pairs = np.frombuffer(os.pread(file, count * PAIR, offset), "<i2").reshape(-1, 2).copy()
        pairs[:, channel] = np.frombuffer(to_pcm16(samples[:count]), "<i2")
        _put(file, pairs.tobytes(), offset)


def _append(file: int, events: list[Event]) -> None:
    """All of the lines or none. Half of a surrogate pair comes out as JSON's escape for it."""
    lines = (json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events)
    size = os.fstat(file).st_size
    try:
        _put(file, "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"), size)
    except OSError:
        os.ftruncate(file, size)
        raise


def _put(file: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written
