"""Follows calls on the event loop, and hands what it gathers to one thread that writes."""

import asyncio
import json
import logging
import queue
import tempfile
import threading
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from offhook.core.audio import Samples
from offhook.core.call import Call
from offhook.core.clock import Alarm, Clock
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.records.alignment import Aligner
from offhook.records.format import FORMAT, SAMPLE_RATE, VERSION
from offhook.records.writer import Batch, Writer

log = logging.getLogger(__name__)

FLUSH = 0.5  # seconds between a call's batches


class Recorder:
    """At most `max_backlog` bytes, over all calls, wait for the disk. The exit waits for
    `close_timeout` seconds on a disk that takes nothing."""

    def __init__(
        self, folder: Path, max_backlog: int = 128 * 2**20, close_timeout: float = 5.0
    ) -> None:
        """Raises `OffhookError` if the folder cannot be written to."""
        self._max_backlog, self._close_timeout = max_backlog, close_timeout
        self.folder = folder.absolute()
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            why = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise OffhookError(f"--record-dir {folder} cannot be used: {why}") from None
        self.open: set[Recording] = set()
        self._queue = queue.SimpleQueue[tuple[Recording, Batch, int] | None]()
        self._thread: threading.Thread | None = None
        self._queued = self._written = 0  # bytes; each count has one thread that changes it
        self.failing = False

    @property
    def backlog(self) -> int:
        """The bytes that wait for the disk."""
        return self._queued - self._written

    def observer(
        self, call: Call, clock: Clock, sample_rate: int, paced: bool = True
    ) -> CallObserver:
        """`sample_rate` is that of the call's outgoing audio."""
        return Recording(self, call, clock, sample_rate, paced)

    def submit(self, recording: "Recording", batch: Batch) -> None:
        size = batch.size
        if self.backlog + size > self._max_backlog:
            self._give_up(recording, "the disk is not keeping up")
            return
        self._queued += size
        self._queue.put((recording, batch, size))
        if self._thread is None:  # a daemon, so that a hung disk cannot hold up the exit
            self._thread = threading.Thread(target=self._work, name="offhook-records", daemon=True)
            self._thread.start()

    async def aclose(self) -> None:
        for recording in list(self.open):  # calls whose tools or hooks have not finished
            await recording.aclose()
        if thread := self._thread:
            self._queue.put(None)
            written = -1
            while thread.is_alive() and written != (written := self._written):
                await asyncio.to_thread(thread.join, self._close_timeout)
            if thread.is_alive():
                log.error("the last of the call records has not reached the disk")

    def _work(self) -> None:
        while job := self._queue.get():
            self._write(*job)
            del job  # or the last call would stay in memory

    def _write(self, recording: "Recording", batch: Batch, size: int) -> None:
        try:
            if recording.writer:
                recording.writer.write(batch)
                if batch.last and recording.after_failure:
                    self.failing = False
        except Exception as error:
            recording.writer = None
            self._give_up(recording, error.strerror if isinstance(error, OSError) else error)
        self._written += size

    def _give_up(self, recording: "Recording", why: object) -> None:
        """A record with a hole in it would mislead, so it ends here. Only the first is logged."""
        recording.stopped = True
        if not self.failing:
            self.failing = True
            log.error("call %s: its record stops here, as others may: %s", recording.id, why)


class Recording(CallObserver):
    """One call's record. Nothing is written unless the call connects."""

    def __init__(
        self, recorder: Recorder, call: Call, clock: Clock, sample_rate: int, paced: bool
    ) -> None:
        self.id = call.id
        self.writer: Writer | None = None
        self.stopped = False
        self.after_failure = recorder.failing
        self._recorder = recorder
        self._call = call
        self._clock = clock
        self._sample_rate = sample_rate
        self._started = datetime.now(UTC)
        self._instructions = str(getattr(call.agent, "instructions", ""))
        # As the server gave them, before the start hook.
        self._greeting, self._language = getattr(call, "greeting", ""), call.language
        self._aligner = Aligner(clock, paced)
        self._lines: list[tuple[str, bool]] = []
        self._alarm = Alarm(clock, self._flush)
        self._paused = False
        self._reply_began = 0
        self._length: int | None = None  # of the audio, once the call is over

    def note(self, event: Event) -> None:
        if self.stopped:
            return
        match event["type"]:
            case "paused":
                self._pause()
                return
            case "resumed":
                self._paused = False
            case "connected" if self._length is None:
                self._begin()
            case "begun":
                self._reply_began = self._aligner.now
            case "interruption":
                self._aligner.cut()
                # A reply falls silent at the caller's first sound, long before it is cancelled.
                if (stopped := min(self._aligner.agent_end, self._aligner.now)) > self._reply_began:
                    event = {**event, "stopped": round(stopped / SAMPLE_RATE, 3)}
            case "state" if event["state"] == "hearing":
                self._aligner.cut()
            case "hangup":
                self._length = self._aligner.length
        self._add(event, self._is_paused())

    def on_caller_audio(self, samples: Samples) -> None:
        if not self.stopped and len(samples):
            self._aligner.add_caller(np.zeros_like(samples) if self._is_paused() else samples)

    def on_agent_audio(self, frame: Samples | None) -> None:
        if not self.stopped and frame is not None and not self._is_paused():
            self._aligner.add_agent(frame)

    async def aclose(self) -> None:
        if self in self._recorder.open:
            self._recorder.open.remove(self)
            reason, usage = self._call.end_reason, asdict(self._call.usage)
            self._add({"type": "end", "reason": reason, "usage": usage}, self._paused)
            self._flush(last=True)
        self.stopped = True
        self._alarm.set(None)

    def _begin(self) -> None:
        greets = getattr(self._call, "greeting", "") and not self._is_paused()
        header = {
            "format": FORMAT,
            "version": VERSION,
            "call": self.id,
            "started": self._started.isoformat(timespec="milliseconds"),
            "metadata": dict(self._call.metadata),
            "today": getattr(self._call, "today", self._started.astimezone().date()),
            "language": self._language,
            "greeting": self._greeting if greets else "",
        }
        folder = self._recorder.folder / f"{self._started:%Y%m%dT%H%M%SZ}-{self.id}"
        self.writer = Writer(folder, _text(header), self._sample_rate, self._instructions)
        self._recorder.open.add(self)
        self._alarm.set(self._clock.time() + FLUSH)

    def _is_paused(self) -> bool:
        """A tool's thread pauses at once, before the call's own note of it gets here."""
        if not self._call.recording:
            self._pause()
        return self._paused

    def _pause(self) -> None:
        if not self._paused:
            self._paused = True
            self._aligner.cut()
            self._add({"type": "paused"}, True)

    def _add(self, event: Event, paused: bool) -> None:
        aligner = self._aligner
        ahead = {"ahead": round(aligner.ahead / SAMPLE_RATE, 3)} if aligner.ahead else {}
        timed = {"t": round(aligner.now / SAMPLE_RATE, 3), **ahead, **event}
        self._lines.append((_text(timed), paused))

    def _flush(self, last: bool = False) -> None:
        lines, self._lines = self._lines, []
        length = self._aligner.length if self._length is None else self._length
        batch = Batch(lines, self._aligner.take(last), length, self._call.language, last)
        if not self.stopped:
            self._recorder.submit(self, batch)
            self._alarm.set(self._clock.time() + FLUSH)


def _text(event: Event) -> str:
    """Its lists and messages will change, and an application may have put anything in them."""
    return json.dumps(event, default=str, skipkeys=True)
