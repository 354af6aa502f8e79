"""The same orders over WebRTC, and at 8 kHz mu-law over Twilio and SIP, against one server."""

import argparse
import asyncio
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import entry, material, replies, report, scoring, servers
from benchmarks.conversation import Conversation, Turn
from benchmarks.material import Clip
from benchmarks.standins import StandIns
from offhook.client.caller import SAMPLE_RATE, BaseCaller
from offhook.client.carriers import TwilioCaller
from offhook.client.sip import SipCaller
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

WIDE, NARROW, SIP = "WebRTC, Opus", "Twilio, 8 kHz mu-law", "SIP, G.711"
_CROWD, _WATCH = 8, 8.0  # calls that only talk and listen, and the seconds for which they do


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.phone", description=__doc__)
    add = parser.add_argument
    add("--clips", type=int, default=14, metavar="N", help="orders on each line")
    add("--speech", type=Path, metavar="DIR", default=Path(__file__).parents[2] / "shared/speech")
    add("--half", choices=("report", "tune", "all"), default="report")
    add("--stt-model", default="openai/whisper-base", help="the embedded recogniser")
    options = parser.parse_args()
    if options.clips < 1:
        parser.error("--clips must be at least 1")
    return options


async def measure(options: argparse.Namespace) -> int:
    clips = material.orders(options.speech, options.half, options.clips)
    opener = min(material.orders(options.speech, "tune", 20), key=lambda c: abs(c.seconds - 1.5))
    services, port = StandIns(), servers.spare_port()
    async with (
        services.serve() as url,
        servers.serve(
            servers.OFFHOOK, "embedded", url, options.stt_model, f"--sip-port={port}"
        ) as server,
    ):
        settings = Settings.model_construct(sip_port=port)
        callers = {
            WIDE: partial(Caller, server.url),
            NARROW: partial(TwilioCaller, server.url, settings),
            SIP: partial(SipCaller, server.url, settings),
        }
        turns = {
            name: await _call(name, new(), services, opener, clips) for name, new in callers.items()
        }
        cpu = {name: await _cpu(server, new) for name, new in callers.items()}
    print(render(turns, cpu))
    print(f"\n{report.machine()}; {options.stt_model}; clips: {options.half}.")
    return 0


async def _call(
    name: str, caller: Caller, services: StandIns, opener: Clip, clips: list[Clip]
) -> list[Turn]:
    turns = []
    async with caller:
        call = Conversation(caller, services, opener)
        await call.warm_up()
        for n, clip in enumerate(clips):
            turns.append(turn := await call.turn(clip, replies.brief(n)))
            wait = "no wait" if turn.wait is None else f"{turn.wait * 1000:.0f} ms"
            print(f"  {name}: {clip.name}: {wait}: {turn.heard!r}", file=sys.stderr, flush=True)
    return turns


async def _cpu(server: servers.Running, new: Callable[[], BaseCaller]) -> float:
    """Cores for each call whose line carries faint noise: no model but voice activity runs."""
    hiss = np.random.default_rng(0).normal(0, 0.002, round((_WATCH + 1) * SAMPLE_RATE)).astype("f4")
    async with AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(new()) for _ in range(_CROWD)]
        playing = asyncio.gather(*(caller.play(hiss) for caller in callers))
        await asyncio.sleep(1)
        before = server.cpu()
        await playing
        return (server.cpu() - before) / _WATCH / _CROWD


def render(turns: dict[str, list[Turn]], cpu: dict[str, float]) -> str:
    rows = [
        "| Line | Slots heard | Turns timed | Median wait | Against WebRTC | CPU a call |",
        "|---" * 6 + "|",
    ]
    waits = {}
    for name, line in turns.items():
        slots = sum(scoring.slots_heard(turn.clip.slots, turn.heard) for turn in line)
        timed = [turn.wait * 1000 for turn in line if turn.wait is not None]
        if not timed:
            raise OffhookError(f"no turn was answered over {name}")
        waits[name], spoken = median(timed), sum(len(turn.clip.slots) for turn in line)
        rows.append(
            f"| {name} | {slots} of {spoken} | {len(timed)} of {len(line)} | {waits[name]:.0f} ms "
            f"| {waits[name] - waits[WIDE]:+.0f} ms "
            f"| {cpu[name]:.1%}, {cpu[name] / cpu[WIDE]:.2f} of it |"
        )
    return "\n".join(rows)


if __name__ == "__main__":
    entry.run(measure(parse()))
