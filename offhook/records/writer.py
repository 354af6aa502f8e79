"""Puts one record on the disk. All of it runs on the recorder's thread."""

import json
import os
import shutil
import sys
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offhook.core.audio import Samples
from offhook.core.events import Event
from offhook.core.languages import code_of
from offhook.media.pcm import to_pcm16
from offhook.media.resampler import Resampler
from offhook.records import format
from offhook.records.alignment import Run
from offhook.records.format import AGENT, AUDIO, PAIR, SAMPLE_RATE, TIMELINE, WAV_HEADER
from offhook.records.redaction import Redactor

SYNC_EVERY = 10  # seconds of a call: each sync holds up the one thread that serves them all


class Batch(NamedTuple):
    lines: list[tuple[str, bool]]
    """Each event as JSON, and whether recording was paused."""
    runs: list[Run]
    length: int
    language: str
    last: bool

    @property
    def size(self) -> int:
        """Roughly the bytes of memory that it holds."""
        audio = (piece.nbytes for run in self.runs for piece in run.pieces)
        return sum(size + 128 for size in (*audio, *(len(line) for line, _ in self.lines))) + 1024


class _Sound(NamedTuple):
    channel: int
    samples: Samples
    end: int


class Writer:
    """Both files are whole after every batch, and none is held open between batches."""

    def __init__(self, folder: Path, header: str, sample_rate: int, instructions: str) -> None:
        self.folder = folder
        self._header: str | None = header
        self._resampler = Resampler(sample_rate, SAMPLE_RATE)
        self._redactor = Redactor(instructions)
        self._shortener = format.Shortener()
        self._unchecked: list[_Sound] = []  # that may yet turn out to repeat a secret
        self._length = self._synced = 0

    def write(self, batch: Batch) -> None:
        if self._header:
            self._create(format.parse(self._header))
            self._header = None
        length = min(batch.length, format.MAX_SAMPLES)
        self._redactor.secrets.add_language(code_of(batch.language))
        for line, paused in batch.lines:
            self._redactor.add(format.parse(line), paused)
        ready, checked = self._redactor.take(batch.length / SAMPLE_RATE, batch.last)
        events = [self._shortener.shorten(each) if format.is_chat(each) else each for each in ready]
        if self._length < length == format.MAX_SAMPLES:
            events.insert(0, {"t": round(length / SAMPLE_RATE, 3), "type": "audio_full"})
        self._write_audio(self._sounds(batch, checked), length)
        end = [events.pop()] if batch.last else []
        self._append(events)
        if end or batch.length - self._synced >= SYNC_EVERY * SAMPLE_RATE:
            self._sync()
            self._synced = batch.length
        self._append(end, sync=True)  # only now, since it says that the record is saved

    def _create(self, header: Event) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # if it was removed
        self.folder.mkdir(0o700)
        try:
            with self._open(AUDIO, "x") as file:
                _put(file, format.wav_header(0), 0)
            self._open(TIMELINE, "x").close()
            self._append([header])
        except OSError:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def _sounds(self, batch: Batch, checked: float) -> list[_Sound]:
        """The audio that ends by the time `checked`, with any secret in it silenced."""
        sounds = self._unchecked
        for channel, end, pieces in batch.runs:
            samples = np.concatenate(pieces)
            samples = self._resampler.feed(samples) if channel == AGENT else samples
            sounds.append(_Sound(channel, samples, end))
        self._unchecked = [sound for sound in sounds if sound.end > checked * SAMPLE_RATE]
        ready = [sound for sound in sounds if sound.end <= checked * SAMPLE_RATE]
        for channel, samples, end in ready:
            for silence in self._redactor.silences:
                if silence.channel == channel:
                    start, stop = (round(t * SAMPLE_RATE) - end + len(samples) for t in silence[1:])
                    samples[max(0, start) : max(0, stop)] = 0
        return ready

    def _write_audio(self, sounds: list[_Sound], length: int) -> None:
        with self._open(AUDIO) as file:
            file.truncate(WAV_HEADER + length * PAIR)  # silence, until something is put there
            for sound in sounds:
                _fill(file, sound, length)
            _put(file, format.wav_header(length), 0)  # last, so that it never promises too much
        self._length = length

    def _append(self, events: list[Event], sync: bool = False) -> None:
        """All of the lines or none. Half of a surrogate pair comes out as JSON's escape for it."""
        if not events:
            return
        lines = (json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events)
        data = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
        with self._open(TIMELINE) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                _put(file, data, size)
                if sync:
                    os.fsync(file)
            except OSError:
                file.truncate(size)
                raise

    def _sync(self) -> None:
        for name in (AUDIO, TIMELINE):
            with self._open(name) as file:
                os.fsync(file)
        if not self._synced and sys.platform != "win32":  # which cannot open a folder
            for folder in (self.folder, self.folder.parent):  # the names, which never change
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _open(self, name: str, mode: str = "r+") -> FileIO:
        return FileIO(self.folder / name, mode, opener=lambda path, how: os.open(path, how, 0o600))


def _fill(file: FileIO, sound: _Sound, length: int) -> None:
    start = max(0, sound.end - len(sound.samples))
    if (count := min(sound.end, length) - start) > 0:
        offset = file.seek(WAV_HEADER + start * PAIR)
        pairs = np.frombuffer(file.read(count * PAIR), "<i2").reshape(-1, 2).copy()
        pairs[:, sound.channel] = np.frombuffer(to_pcm16(sound.samples[:count]), "<i2")
        _put(file, pairs.tobytes(), offset)


def _put(file: FileIO, data: bytes, offset: int) -> None:
    file.seek(offset)
    while data:
        data = data[file.write(data) :]
