"""False cut-offs against the wait, for offhook's turn model, Smart Turn and silence alone.

Each pause in a set of turns is judged from the audio before it, which has been through mu-law. A
policy gives it a wait. It is a false cut-off if the caller would have gone on after that wait.
Run it with `python -m benchmarks.end_of_turn`.
"""

import argparse
import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import entry, material, peers, plot, real_speech
from benchmarks.material import Clip
from benchmarks.tables import ms, table
from offhook.client.caller import SAMPLE_RATE
from offhook.core.audio import STT_RATE, Samples
from offhook.core.languages.questions import expects
from offhook.core.recogniser import RecogniserOptions
from offhook.core.turn_model import TurnSoFar
from offhook.core.turn_options import TurnOptions
from offhook.core.workers import Workers
from offhook.runtime.endpointing import built_in
from offhook.stt.default import ENGLISH
from offhook.stt.whisper import Whisper

_SMART_WAITS = 0.2, 3.0  # Pipecat's, for a turn that Smart Turn takes for over and for unfinished
_SHIFTS = np.arange(-6, 6.01, 0.5)  # of log-odds; a model as it ships has none
_KEPT = 0.4  # seconds of a silence that a call's recogniser gets
_AFTER = 0.2


@dataclass
class Pause:
    source: str
    audio: Samples
    prompt: str
    seconds: float
    """Until the caller goes on, which at the end of a turn is never."""


def pauses_of(source: str, clip: Clip) -> list[Pause]:
    found, kept, start = [], [np.zeros(round(_KEPT * SAMPLE_RATE), np.float32)], 0
    for at, seconds in (*clip.pauses, (clip.seconds, math.inf)):
        kept.append(clip.samples[start : round(at * SAMPLE_RATE)])
        audio = np.pad(np.concatenate(kept), (0, round(_AFTER * SAMPLE_RATE)))
        found.append(Pause(source, material.through_phone(audio), clip.prompt, seconds))
        start = round((at + max(0.0, min(seconds, 60) - _KEPT)) * SAMPLE_RATE)
    return found


async def all_pauses(speech: Path, half: material.Half) -> list[Pause]:
    sets = {
        "calls": real_speech.call_turns(speech, half),
        "orders": await material.paused_orders(speech, half),
        "dictation": real_speech.dictations(speech, half, 10),
    }
    return [p for name, clips in sets.items() for clip in clips for p in pauses_of(name, clip)]


async def turns_so_far(pauses: Sequence[Pause]) -> list[TurnSoFar]:
    async def hear(pause: Pause) -> TurnSoFar:
        options = RecogniserOptions(expects=expects(pause.prompt, "en"))
        heard = await whisper.transcribe(pause.audio[-10 * STT_RATE :], options)
        return TurnSoFar(heard.text, pause.prompt, "en", heard.alternatives)

    with closing(Workers()) as workers:
        whisper = Whisper(ENGLISH, workers)
        return await asyncio.gather(*map(hear, pauses))


def _point(pauses: Sequence[Pause], waits: Sequence[float]) -> tuple[float, float]:
    """The mean wait at the end of a turn, and the share of the other pauses that are cut off."""
    pairs = list(zip(pauses, waits, strict=True))
    cut = [wait < pause.seconds for pause, wait in pairs if pause.seconds < math.inf]
    return float(np.mean([w for p, w in pairs if p.seconds == math.inf])), float(np.mean(cut))


def _shifted(probability: float, shift: float) -> float:
    weighted = probability * math.exp(shift)
    return weighted / (weighted + 1 - probability)


async def measure(options: argparse.Namespace) -> None:
    pauses = await all_pauses(options.speech, options.half)
    turns = await turns_so_far(pauses)
    built_in.warm()
    began = time.process_time()
    ours = [built_in.end_probability(turn) for turn in turns]
    cpu = time.process_time() - began
    theirs, their_cpu = peers.run("smart-turn", [pause.audio for pause in pauses])
    policies = {
        "offhook": lambda shift: [TurnOptions().wait(_shifted(p, shift)) for p in ours],
        "Smart Turn v3": lambda shift: [
            _SMART_WAITS[_shifted(float(p), shift) < 0.5] for p in theirs
        ],
        "silence alone": lambda shift: [0.8 * 1.25**-shift] * len(pauses),
    }
    costs = {"offhook": ms(cpu / len(pauses)), "Smart Turn v3": ms(their_cpu / len(pauses))}
    sources, rows = list(dict.fromkeys(pause.source for pause in pauses)), []
    for name, policy in policies.items():
        row, waits = [name], policy(0.0)
        for source in sources:
            own = [n for n, pause in enumerate(pauses) if pause.source == source]
            wait, share = _point([pauses[n] for n in own], [waits[n] for n in own])
            inner = sum(pauses[n].seconds < math.inf for n in own)
            row.append(f"{round(share * inner)} of {inner}; {ms(wait)}")
        rows.append([*row, costs.get(name, "")])
    print(table(["Cut off; mean wait", *sources, "CPU a pause"], rows))
    if options.plot:
        curves = {
            name: [_point(pauses, p(shift)) for shift in _SHIFTS] for name, p in policies.items()
        }
        defaults = {name: _point(pauses, policy(0.0)) for name, policy in policies.items()}
        options.plot.write_text(plot.cut_offs(curves, defaults))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.end_of_turn", description=__doc__)
    parser.add_argument("--speech", type=Path, default=Path("../shared/speech"))
    parser.add_argument("--half", choices=["report", "tune", "all"], default="report")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write the curves as SVG")
    entry.run(measure(parser.parse_args()))
