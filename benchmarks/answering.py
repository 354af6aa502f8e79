"""Who answered: real outbound SIP calls to a callee that plays a greeting, over G.711.

The greetings are synthetic: model-written texts (`greetings.json`) in synthetic voices, with a
pause after each sentence. The real people are the opening words of the recorded calls.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

import offhook
from benchmarks import entry, material, report
from offhook.client.caller import SAMPLE_RATE
from offhook.core.audio import Samples
from offhook.core.settings import Settings
from offhook.media import files
from offhook.media.pcm import silence
from offhook.media.resampler import resample
from offhook.runtime.line import Playing
from offhook.server.engine_loader import Engines
from offhook.server.server import Server
from offhook.signaling.sip import sdp
from offhook.testing import ScriptedChat
from offhook.testing.speech import AnySound, ToldRecogniser, ToneVoice

REAL = "person, recorded"
_LATE = 6.0  # seconds after a greeting for which its verdict is awaited


@dataclass
class Trial:
    kind: str
    text: str
    samples: Samples
    """At 16 kHz. They end with the greeting, or with its beep."""
    verdict: str = ""
    after: float = 0.0
    """Seconds from their end to the verdict."""

    @property
    def right(self) -> bool:
        return self.verdict == self.kind.partition(",")[0]


async def synthetic(half: material.Half) -> list[Trial]:
    texts, trials = json.loads(Path(__file__).with_name("greetings.json").read_bytes())[half], []
    for kind, greetings in texts.items():
        for n, text in enumerate(greetings):
            chance, parts = random.Random(text), []
            for clip in await material.in_one_voice(re.split(r"(?<=[.?!]) +", text), half, n):
                parts += [silence(round(chance.uniform(0.2, 0.6) * SAMPLE_RATE)), clip.samples]
            if kind == "voicemail" and chance.random() < 0.8:
                times = np.arange(round(chance.uniform(0.2, 0.8) * SAMPLE_RATE)) / SAMPLE_RATE
                beep = 0.2 * np.sin(2 * np.pi * chance.choice([440, 850, 1000, 1400]) * times)
                parts += [silence(round(chance.uniform(0.2, 1.0) * SAMPLE_RATE)), beep.astype("f4")]
            trials.append(Trial(kind, text, resample(np.concatenate(parts), SAMPLE_RATE, 16_000)))
    return trials


def recorded(speech: Path) -> list[Trial]:
    """Each side of each call, until the other side first speaks."""
    trials = []
    for name, segments in json.loads((speech / "calls.json").read_bytes()).items():
        spoken = sorted(
            (each for each in segments if re.sub(r"\[.*?\]|<.*?>", "", each["text"]).strip()),
            key=lambda each: each["start_ms"],
        )
        for role in ("agent", "caller"):
            start = next(n for n, each in enumerate(spoken) if each["role"] == role)
            end = next(n for n, each in enumerate(spoken) if n > start and each["role"] != role)
            first, last = spoken[start], spoken[end - 1]
            audio = files.read(speech / "calls" / f"{name}-{role}.flac", 16_000)
            span = audio[16 * first["offset_ms"] : 16 * (last["offset_ms"] + last["duration_ms"])]
            text = " ".join(each["text"] for each in spoken[start:end])
            trials.append(Trial(REAL, text, np.concatenate([silence(4800), span])))
    return trials


async def run(trials: Sequence[Trial], at_once: int) -> None:
    """The callee is a second server, whose agent is replaced by the greeting."""

    async def mute(call: offhook.Call, said: str):  # type: ignore[no-untyped-def]
        yield ""

    async def on_answer(call: offhook.Call) -> None:
        heard[call.metadata["n"]].set_result((call.answered_by or "", time.monotonic()))

    def server(app: offhook.App, engines: Engines, **settings: object) -> Server:
        return Server(app, Settings.checked(port=0, greeting="", **settings), engines)

    light = {"synthesizer": ToneVoice(), "chat": ScriptedChat()}
    callee = server(offhook.App(mute), Engines(recogniser=ToldRecogniser(), **light), sip_port=0)
    caller = server(offhook.App(mute, on_answer=on_answer), Engines(**light), dial_allow="sip:")
    callee.manager.detector, slots = AnySound, asyncio.Semaphore(at_once)
    heard = {str(n): asyncio.Future[tuple[str, float]]() for n in range(len(trials))}

    async def one(n: int, trial: Trial) -> None:
        async with slots:
            assert callee.sip
            to = f"sip:{n}@127.0.0.1:{callee.sip.network.port}"
            await asyncio.sleep(0.2)
            placed = await caller.dialer.place(to, None, {"n": str(n)})
            await placed.settled.wait()
            far = next(s for s in callee.calls.values() if s.call.metadata["to"] == str(n))
            audio = resample(trial.samples, 16_000, far.line.sample_rate)
            frames = np.pad(audio, (0, -len(audio) % 160)).reshape(-1, 160)
            far.line.hand_over(Playing(iter(frames)))
            ends = time.monotonic() + len(trial.samples) / 16_000
            await asyncio.wait([heard[str(n)]], timeout=ends + _LATE - time.monotonic())
            trial.verdict, at = (
                heard[str(n)].result() if heard[str(n)].done() else ("none", ends + _LATE)
            )
            trial.after, session = at - ends, caller.calls.get(placed.id)
            speech = session and session.turn_control.machine.speech
            words = session and [*session.call.history, speech and speech.latest]
            far.end("api")
            if not trial.right or trial.after > 1:
                print(
                    f"  {trial.kind} as {trial.verdict}, {trial.after:+.2f} s: {trial.text!r}",
                    words,
                    file=sys.stderr,
                )

    try:
        await callee.start()
        await caller.start()
        await asyncio.gather(*(one(n, trial) for n, trial in enumerate(trials)))
    finally:
        await caller.stop()
        await callee.stop()


def render(trials: Sequence[Trial]) -> str:
    rows = [
        "| Who answered | Calls | Right | And within 1 s of the end | Median | Taken for |",
        "|---" * 6 + "|",
    ]
    for kind in [*dict.fromkeys(trial.kind for trial in trials), "all"]:
        own = [trial for trial in trials if kind in (trial.kind, "all")]
        right = [trial.after for trial in own if trial.right]
        wrong = Counter(trial.verdict for trial in own if not trial.right)
        counts = f"{len(own)} | {len(right)} | {sum(after <= 1 for after in right)}"
        rows.append(f"| {kind} | {counts} | {median(right or [0]):+.2f} s | {dict(wrong) or ''} |")
    return "\n".join(rows)


async def measure() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.answering", description=__doc__)
    add = parser.add_argument
    add("--speech", type=Path, metavar="DIR", default=Path(__file__).parents[2] / "shared/speech")
    add("--half", choices=("report", "tune"), default="report")
    add("--at-once", type=int, default=2, metavar="N", help="calls at once")
    options = parser.parse_args()
    trials = await synthetic(options.half)
    trials += recorded(options.speech) if options.half == "report" else []
    random.Random(0).shuffle(trials)
    sdp._OURS.pop(9)  # so that the line is G.711
    await run(trials, options.at_once)
    print(render(sorted(trials, key=lambda trial: trial.kind)))
    print(f"\n{report.machine()}; the default recogniser; greetings: {options.half}.")
    return 0


if __name__ == "__main__":
    entry.run(measure())
