"""Making call records without a call, and reading them back."""

import asyncio
import json
import shutil
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from offhook.core.call import Usage
from offhook.records import format
from offhook.records.recorder import Recorder
from offhook.testing.clock import VirtualClock

SAMPLE = Path(__file__).parents[1] / "records" / "version-1"
FAILURE = {"t": 5, "type": "failure", "source": "agent", "cause": "the service is down"}
LOUD, QUIET = np.full(320, 0.5, np.float32), np.zeros(320, np.float32)


def copy(folder, name, old="", new=""):
    """A copy of the sample, with `old` replaced in its timeline."""
    timeline = shutil.copytree(SAMPLE, folder / name) / format.TIMELINE
    timeline.write_text(timeline.read_text().replace(old, new))
    return folder / name


def rewrite(record, *events):
    """Gives a copy of the sample these events, and 12 s of silence."""
    header = (record / format.TIMELINE).read_text().splitlines()[0]
    (record / format.TIMELINE).write_text(header + "\n")
    samples = 12 * format.SAMPLE_RATE
    (record / format.AUDIO).write_bytes(format.wav_header(samples) + bytes(samples * format.PAIR))
    append(record, *events)
    return record


def append(record, *events):
    with (record / format.TIMELINE).open("a") as lines:
        lines.writelines(json.dumps(event) + "\n" for event in events)


def exchange(said, reply):
    return [
        {"t": 1, "type": "transcript", "turn": 1, "text": said, "final": True},
        {"t": 2, "type": "reply", "turn": 1, "text": reply},
        {"t": 2, "type": "state", "turn": 1, "state": "listening"},
    ]


def ended(reason="caller"):
    return {"t": 9, "type": "end", "reason": reason, "usage": {}}


def patient_recorder(folder):
    """It waits for the disk of a busy machine."""
    return Recorder(folder, close_timeout=60)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class Opened:
    """A record, with its audio read by the standard library."""

    def __init__(self, folder):
        [self.path] = [folder] if (folder / format.AUDIO).exists() else folder.iterdir()
        self.text = (self.path / format.TIMELINE).read_text()
        self.header, *self.events = format.read(self.path)
        with wave.open(str(self.path / format.AUDIO)) as wav:
            assert wav.getparams()[:3] == (2, 2, 16000)
            pairs = np.frombuffer(wav.readframes(wav.getnframes()), "<i2").reshape(-1, 2)
            assert len(pairs) == wav.getnframes()
        self.seconds = len(pairs) / 16000
        self.caller, self.agent = map(spans, pairs.T)

    def all(self, type, **fields):
        return [e for e in self.events if {"type": type, **fields}.items() <= e.items()]

    def at(self, type, **fields):
        return self.all(type, **fields)[0]["t"]


def spans(samples):
    """When each sound starts and ends, in one flat list."""
    loud = np.flatnonzero(np.abs(samples.astype(int)) > 1000) / 16000
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > 0.015) + 1) if len(loud) else []
    return [time for run in runs for time in (run[0], run[-1])]


def near(times, within=0.025):
    return pytest.approx(times, abs=within)


class FakeCall:
    """Plays a call's part towards its observer, on a virtual clock."""

    def __init__(self, recorder, rate=16000, paced=True, id="call_a", metadata=()):
        self.clock = VirtualClock()
        self.call = SimpleNamespace(
            id=id,
            metadata=metadata,
            agent=None,
            recording=True,
            usage=Usage(),
            end_reason="caller",
            language="",
        )
        self.observer = recorder.observer(self.call, self.clock, rate, paced)
        self.observer.note({"type": "connected"})

    def run(self, seconds, heard=None, played=None):
        for _ in range(round(seconds * 50)):
            self.observer.on_agent_audio(played)
            self.clock.advance(0.02)
            if heard is not None:
                self.observer.on_caller_audio(heard)

    def burst(self, seconds, heard=None, played=None):
        for _ in range(round(seconds * 50)):
            self.observer.on_agent_audio(played)
            if heard is not None:
                self.observer.on_caller_audio(heard)

    async def end(self):
        self.observer.note({"type": "hangup", "reason": "caller"})
        await self.observer.aclose()
