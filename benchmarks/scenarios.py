"""The scenarios: who takes part, what the caller says, and how the calls go."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from pathlib import Path

import numpy as np

from benchmarks import load, material, real_speech, replies
from benchmarks.callers import LossyCaller
from benchmarks.conversation import Dial, Overlap, Turn
from benchmarks.crowd import Step
from benchmarks.material import Clip, Half
from benchmarks.servers import OFFHOOK, PEERS, PIPECAT, RELEASE, Engines
from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.media.pcm import fade_in

Results = Sequence[Turn] | Sequence[Overlap] | Sequence[Step] | Sequence[load.Memory]

TURNS = 10
"""Turns in each call of `defaults`."""
_NOISE_PIECE = 30  # seconds of noise over one story


@dataclass(frozen=True)
class Scenario:
    engines: Engines
    peers: Sequence[str]
    """Who takes part unless `--peers` is given."""
    count: int
    """How many clips unless `--clips` is given."""
    make: Callable[[Path, Half, int], Awaitable[list[Clip]]]
    run: Callable[[Dial, list[Clip]], Awaitable[Results]]


def _turns(
    reply: Callable[[int], str], line: type[Caller] = Caller
) -> Callable[[Dial, list[Clip]], Awaitable[Results]]:
    async def run(dial: Dial, clips: list[Clip]) -> Results:
        async with dial(line) as call:
            await call.warm_up(reply(0))
            return [await call.turn(clip, reply(n)) for n, clip in enumerate(clips, 1)]

    return run


def _overlaps(sentences: int, **how: float) -> Callable[[Dial, list[Clip]], Awaitable[Results]]:
    async def run(dial: Dial, clips: list[Clip]) -> Results:
        async with dial() as call:
            return [await call.talk_over(clip, sentences, **how) for clip in clips]

    return run


async def _long_calls(dial: Dial, clips: list[Clip]) -> Results:
    """A call for every five clips. Its tenth turn repeats its second."""
    turns = []
    for number in range(math.ceil(len(clips) / 5)):
        script = [clips[(number * (TURNS - 1) + n) % len(clips)] for n in range(TURNS - 1)]
        async with dial() as call:
            await call.greeting()
            turns += [await call.turn(clip, listen=2.5) for clip in (*script, script[1])]
    return turns


async def _prompted(dial: Dial, clips: list[Clip]) -> Results:
    """A call for each recorded one. A reply is the next clip's prompt, and no two in a row begin
    alike, so that the turns can be told apart."""
    turns = []
    for _, group in groupby(clips, lambda clip: clip.name.split()[0]):
        own = list(group)
        prompts = [f"{'Okay. ' * (n % 2)}{clip.prompt}" for n, clip in enumerate(own)]
        async with dial() as call:
            await call.warm_up(prompts[0], like=own[0])
            answers = zip(own, [*prompts[1:], "Goodbye."], strict=True)
            turns += [await call.turn(clip, reply) for clip, reply in answers]
    return turns


async def _call_turns(speech: Path, half: Half, count: int) -> list[Clip]:
    return real_speech.call_turns(speech, half)[:count]


async def _orders(speech: Path, half: Half, count: int) -> list[Clip]:
    return material.orders(speech, half, count)


async def _two_lengths(speech: Path, half: Half, count: int) -> list[Clip]:
    """Pairs: an order of about 3 s, and other orders run together that end with it after 20 s."""
    orders = sorted(material.orders(speech, half), key=lambda clip: abs(clip.seconds - 3))
    others, clips = cycle(orders[count:] or orders), []
    for short in orders[:count]:
        long = short
        while long.seconds < 19:
            long = Clip(f"{short.name}, long", np.concatenate([next(others).samples, long.samples]))
        clips += [short, long]
    return clips


async def _digits(speech: Path, half: Half, count: int) -> list[Clip]:
    return material.digits(speech, half, count)


async def _noise(speech: Path, half: Half, count: int) -> list[Clip]:
    """Five seconds of it count as a clip."""
    noise = material.kitchen(speech, half)[: 5 * count * SAMPLE_RATE]
    pieces = np.array_split(noise, math.ceil(len(noise) / SAMPLE_RATE / _NOISE_PIECE))
    return [Clip("kitchen", fade_in(piece, SAMPLE_RATE // 2)) for piece in pieces]


_BOTH = (OFFHOOK, PIPECAT)
SCENARIOS = {
    "wait": Scenario("embedded", PEERS, 10, _orders, _turns(replies.ordinary)),
    "defaults": Scenario("defaults", [OFFHOOK, RELEASE], 10, _orders, _long_calls),
    "lengths": Scenario(
        "own recogniser", [OFFHOOK, RELEASE], 4, _two_lengths, _turns(replies.brief)
    ),
    # First on its server: memory that earlier calls have freed would hide a call's own.
    "memory": Scenario("standins", _BOTH, 1, load.unbroken_order, load.memory),
    "standins": Scenario(
        "standins", PEERS, 5, material.transcribed_orders, _turns(replies.ordinary)
    ),
    "bargein": Scenario("embedded", _BOTH, 6, _orders, _overlaps(3, watch=1.5)),
    "backchannels": Scenario(
        "embedded", _BOTH, 12, lambda _, half, n: material.backchannels(half, n), _overlaps(7)
    ),
    "interruptions": Scenario(
        "embedded", [OFFHOOK], 12, lambda _, half, n: material.interruptions(half, n), _overlaps(3)
    ),
    "pauses": Scenario("embedded", _BOTH, 6, material.paused_orders, _turns(replies.brief)),
    "callers": Scenario("own recogniser", _BOTH, 50, _call_turns, _prompted),
    "noise": Scenario("embedded", [OFFHOOK], 12, _noise, _overlaps(10)),
    "digits": Scenario("embedded", [OFFHOOK], 15, _digits, _turns(replies.asking_a_number)),
    "loss": Scenario("embedded", [OFFHOOK], 10, _orders, _turns(replies.ordinary, LossyCaller)),
    "cpu": Scenario("standins", _BOTH, 2, load.unbroken_order, load.cpu),
    "capacity": Scenario("standins", _BOTH, 2, load.unbroken_order, load.capacity),
    "capacity-workers": Scenario("workers", [OFFHOOK], 2, load.unbroken_order, load.capacity),
    "capacity-speech": Scenario("own recogniser", [OFFHOOK], 2, load.unbroken_order, load.capacity),
    "capacity-embedded": Scenario("defaults", [OFFHOOK], 2, load.unbroken_order, load.capacity),
}
