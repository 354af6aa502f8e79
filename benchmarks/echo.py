"""The echo guard on synthetic lines, with real callers cutting in: `python -m benchmarks.echo`."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import material
from benchmarks.echo_line import RATE, Line, listen, placed
from benchmarks.scoring import slots_heard
from offhook.client.caller import SAMPLE_RATE as CLIP_RATE
from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.synthesizer import VoiceOptions
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.media.resampler import resample

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
GREETINGS = {
    "tune": (
        "Hello, and welcome to the coffee shop. We have six fresh roasts today, so take your time.",
        "Thanks for calling. Your parcel will arrive on Thursday, between nine and half past two.",
        "Good morning! I can book a table, change a booking, or tell you about this week's menu.",
    ),
    "report": (
        "Hi there, how can I help you today? You can ask about prices, sizes, or opening hours.",
        "So sorry to keep you waiting. The next free appointment is on Monday, just after lunch.",
        "Welcome back. Last time you had a large latte with oat milk. Shall I make the same again?",
    ),
}
_ECHO_ONLY = 7.0  # seconds in a call where the caller says nothing


@dataclass(frozen=True)
class CutIn:
    line: Line
    agent: Samples
    caller: Samples
    at: float
    slots: tuple[str, ...]


async def greetings(half: str, workers: Workers) -> list[Samples]:
    from offhook.tts.piper.synthesizer import PiperSynthesizer  # imports torch

    async def clauses(text: str) -> AsyncIterator[str]:
        yield text

    spoken = []
    for name in VOICES:
        voice = PiperSynthesizer(name, workers, "cpu", float32=True)
        for text in GREETINGS[half]:
            deltas = [d.audio async for d in voice.stream(clauses(text), VoiceOptions(seed=0))]
            spoken.append(resample(np.concatenate(deltas), voice.sample_rate, RATE))
    return spoken


def lines(half: str, agents: list[Samples], count: int) -> Iterator[tuple[Line, Samples]]:
    for n in range(count):
        yield Line.random(2 * n + (half == "report")), np.tile(agents[n % len(agents)], 2)


def cut_ins(
    half: str, agents: list[Samples], clips: list[material.Clip], gain: float, early: bool = False
) -> Iterator[CutIn]:
    """`early` callers start in the first second of the greeting."""
    for clip, (line, agent) in zip(clips, lines(half, agents, len(clips)), strict=True):
        at = 0.2 + np.random.default_rng(line.seed + 7).uniform(*((0, 1) if early else (1, 3)))
        seconds = at + clip.seconds + 0.8
        said = resample(clip.samples, CLIP_RATE, RATE)
        said = said * np.float32(material.SPEECH_LEVEL / said.std() * 10 ** (gain / 20))
        tracks = placed(agent, 0.2, seconds), placed(said, at, seconds)
        yield CutIn(replace(line, mute=(0, 0)), *tracks, at, clip.slots)


def echo_alone(half: str, agents: list[Samples], count: int) -> None:
    onsets, first, cpu = np.zeros(2), np.zeros(2), 0.0
    for line, speech in lines(half, agents, count):
        agent = placed(placed(speech, 0.2, _ECHO_ONLY - 1), 0, _ECHO_ONLY)
        incoming = line.carry(agent, 0 * agent)
        for guarded in (0, 1):
            heard = listen(line, agent, incoming, bool(guarded))
            onsets[guarded] += len(heard.onsets)
            first[guarded] += any(at < line.delay + 0.8 for at in heard.onsets)
        cpu += heard.cpu
    print("| Echo alone | Onsets a minute | Calls stopped by the first word |\n|---|---|---|")
    for name, total, calls in zip(("Unguarded", "Guarded"), onsets, first, strict=True):
        print(f"| {name} | {total * 60 / count / (_ECHO_ONLY - 1):.1f} | {calls:.0f} of {count} |")
    print(
        f"\nCPU time with echo: {cpu / count / _ECHO_ONLY * FRAME_SECONDS * 1000:.2f} ms a frame\n"
    )


async def callers(name: str, calls: list[CutIn], whisper: Transcriber, transcribed: int) -> None:
    """Each call is compared with the same one on an unguarded line that has no echo."""
    delays: dict[bool, list[float]] = {False: [], True: []}
    slots, touched = {False: 0, True: 0, None: 0}, {False: 0, True: 0}
    audible = 0
    for n, call in enumerate(calls):
        dry = replace(call.line, gain=None)
        incoming = dry.carry(call.agent, call.caller)
        plain = listen(dry, call.agent, incoming, guarded=False)
        if not plain.onsets:
            continue
        audible += 1
        after = partial(call.line.carry, caller=call.caller)
        runs = {
            None: plain,
            False: listen(dry, call.agent, incoming, paused=lambda _, same=incoming: same),  # type: ignore[misc]
            True: listen(call.line, call.agent, after(call.agent), paused=after),
        }
        for echo, heard in runs.items():
            if echo is not None and heard.onsets and heard.onsets[0] > call.at:
                delays[echo].append(1000 * (heard.onsets[0] - plain.onsets[0]))
                touched[echo] += heard.changed > 0
            if n < transcribed and heard.onsets:
                audio = np.concatenate(
                    heard.frames[max(0, round(heard.onsets[0] / FRAME_SECONDS) - 25) :]
                )
                text = (await whisper.transcribe(audio, RecogniserOptions(language="en"))).text
                slots[echo] += slots_heard(call.slots, text)
    for echo, late in delays.items():
        median, worst = np.percentile(late, (50, 90)).round() + 0
        words = f"{slots[echo]} ({slots[None]})" if transcribed else ""
        print(
            f"| {name} | {'yes' if echo else 'no'} | {len(late)} of {audible} "
            f"| {median:.0f}, {worst:.0f} | {touched[echo]} | {words} |"
        )


async def main() -> None:
    from offhook.stt.whisper import Whisper

    parser = argparse.ArgumentParser(prog="python -m benchmarks.echo", description=__doc__)
    parser.add_argument("--speech", type=Path, default=Path("../shared/speech"))
    parser.add_argument("--half", choices=GREETINGS, default="report")
    parser.add_argument("--calls", type=int, default=30, help="for each row")
    parser.add_argument("--transcribed", type=int, default=12, help="of the orders in a row")
    args = parser.parse_args()
    orders = material.orders(args.speech, args.half, args.calls)
    digits = material.digits(args.speech, args.half, args.calls)
    with closing(Workers()) as workers:
        agents = await greetings(args.half, workers)
        whisper = Whisper("openai/whisper-tiny", workers, "cpu")
        echo_alone(args.half, agents, 2 * args.calls)
        print(
            "| Caller | Echo | Noticed | Added ms: median, 90% | Calls touched "
            "| Slots (with no echo or guard) |\n|---|---|---|---|---|---|"
        )
        for name, clips, gain, early, transcribed in (
            ("Orders", orders, 0, False, args.transcribed),
            ("Orders, -12 dB", orders, -12, False, args.transcribed),
            ("Orders, first second", orders, 0, True, 0),
            ("Digits", digits, 0, False, 0),
            ("Digits, -12 dB", digits, -12, False, 0),
        ):
            calls = list(cut_ins(args.half, agents, clips, gain, early))
            await callers(name, calls, whisper, transcribed)


if __name__ == "__main__":
    asyncio.run(main())
