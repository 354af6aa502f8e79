"""Real acoustic echo and noise, through offhook's guard and through WebRTC's audio processing.

An onset is a frame in which voice activity comes on, which would pause a reply. Each echo is tried
at several delays and levels. Run it with `python -m benchmarks.real_echo`.
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import entry, material, peers, scoring
from benchmarks.tables import table
from offhook.client.caller import SAMPLE_RATE
from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.workers import Workers
from offhook.media import files
from offhook.media.echo import EchoGuard
from offhook.media.resampler import resample
from offhook.media.vad import FRAME_SAMPLES, VoiceActivity
from offhook.runtime.vad_gate import VadGate
from offhook.stt.default import ENGLISH
from offhook.stt.whisper import Whisper

_DELAYS, _GAINS = (0.0, 0.04, 0.15, 0.35), (1.0, 0.3, 0.1)
_CUT_INS = 20
_SOON = 0.6  # seconds within which a cut-in must be noticed
Cleaner = Callable[[list[Samples]], tuple[list[Samples], float]]
"""From recordings of two rows, played and heard, to the cleaned audio and the CPU seconds."""


def _frames(audio: Samples) -> Samples:
    return audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)


def guarded(recordings: list[Samples]) -> tuple[list[Samples], float]:
    began, cleaned = time.process_time(), []
    for played, heard in recordings:
        guard, frames = EchoGuard(STT_RATE), []
        for sent, received in zip(_frames(played), _frames(heard), strict=True):
            guard.played(sent)
            frames.append(guard.clean(received))
        cleaned.append(np.concatenate(frames))
    return cleaned, time.process_time() - began


def onsets(audio: Samples) -> list[float]:
    gate = VadGate(VoiceActivity, None)
    gate.on_agent_audio(None, in_reply=True)
    voiced = np.array([False, *(voiced for _, voiced in gate.frames(audio))], int)
    return (np.flatnonzero(np.diff(voiced) > 0) * FRAME_SECONDS).tolist()


def recorded(speech: Path, name: str, delay: float, gain: float, seconds: float = 10.5) -> Samples:
    played, heard = (
        files.read(speech / "echo" / f"{name}-{side}.flac", STT_RATE)
        for side in ("played", "microphone")
    )
    late, size = (
        np.pad(heard * np.float32(gain), (round(delay * STT_RATE), 0)),
        round(seconds * STT_RATE),
    )
    return np.stack([played[:size], late[:size]])


async def measure(options: argparse.Namespace) -> None:
    speech, lines = options.speech, list(product(_DELAYS, _GAINS))
    tuning = options.half == "tune"  # on the start of "both", before its caller speaks
    alone = [
        recorded(speech, "both", *line, 3.5) if tuning else recorded(speech, "echo-only", *line)
        for line in lines
    ]
    orders = material.orders(speech, options.half, _CUT_INS)
    starts, cut_in = np.linspace(2, 6, len(orders)), []
    for n, (clip, start) in enumerate(zip(orders, starts, strict=True)):
        both, at = recorded(speech, "echo-only", *lines[n % len(lines)]), round(start * STT_RATE)
        said = resample(clip.samples, SAMPLE_RATE, STT_RATE)[: both.shape[1] - at]
        both[1, at : at + len(said)] += said
        cut_in.append(both)
    kitchen = resample(material.kitchen(speech, options.half), SAMPLE_RATE, STT_RATE)
    said = [resample(clip.samples, SAMPLE_RATE, STT_RATE) for clip in orders]
    noisy = [
        np.pad(each, STT_RATE) + kitchen[n * STT_RATE :][: len(each) + 2 * STT_RATE]
        for n, each in enumerate(said)
    ]

    cleaners: dict[str, Cleaner] = {
        "nothing": lambda recordings: ([heard for _, heard in recordings], 0.0),
        "offhook's guard": guarded,
        "WebRTC's canceller": lambda recordings: peers.run("canceller", recordings),
    }
    rows, noise_rows = [], []
    with closing(Workers()) as workers:
        whisper = Whisper(ENGLISH, workers)

        async def slots(clips: list[Samples]) -> str:
            heard = await asyncio.gather(
                *(whisper.transcribe(c, RecogniserOptions()) for c in clips)
            )
            found = sum(
                scoring.slots_heard(o.slots, h.text) for o, h in zip(orders, heard, strict=True)
            )
            return f"{found} of {sum(len(order.slots) for order in orders)}"

        for name, clean in cleaners.items():
            cleaned, cpu = clean(alone + cut_in)
            stops = sum(len(onsets(audio)) for audio in cleaned[: len(alone)])
            tried = list(zip(cleaned[len(alone) :], starts, said, strict=True))
            noticed = sum(any(0 <= t - at < _SOON for t in onsets(audio)) for audio, at, _ in tried)
            words = [
                audio[round((at - 0.2) * STT_RATE) :][: len(own) + STT_RATE // 3]
                for audio, at, own in tried
            ]
            share = cpu / (sum(each.shape[1] for each in alone + cut_in) / STT_RATE)
            rows.append(
                [name, str(stops), f"{noticed} of {len(tried)}", await slots(words), f"{share:.1%}"]
            )
        rowed = [np.stack([0 * each, each]) for each in (kitchen, *noisy)]
        for name, (cleaned, cpu) in {
            "nothing": ([kitchen, *noisy], 0.0),
            "WebRTC's suppressor": peers.run("suppressor", rowed),
        }.items():
            share = cpu / (sum(each.shape[1] for each in rowed) / STT_RATE)
            noise_rows.append(
                [name, str(len(onsets(cleaned[0]))), await slots(cleaned[1:]), f"{share:.1%}"]
            )
    seconds = sum(each.shape[1] for each in alone) / STT_RATE
    print(
        table(
            [
                "Echo",
                f"False stops in {seconds:.0f} s",
                "Cut-ins noticed",
                "Their slots heard",
                "CPU",
            ],
            rows,
        )
    )
    print()
    print(table(["Kitchen noise", "False stops in 30 s", "Slots heard", "CPU"], noise_rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.real_echo", description=__doc__)
    parser.add_argument("--speech", type=Path, default=Path("../shared/speech"))
    parser.add_argument("--half", choices=["report", "tune", "all"], default="report")
    entry.run(measure(parser.parse_args()))
