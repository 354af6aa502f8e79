"""The same orders over WebRTC and over a Twilio stream at 8 kHz mu-law, against one server."""

import argparse
import sys
from pathlib import Path
from statistics import median

from benchmarks import entry, material, replies, report, scoring, servers
from benchmarks.conversation import Conversation, Turn
from benchmarks.material import Clip
from benchmarks.standins import StandIns
from offhook.client.carriers import TwilioCaller
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

WIDE, NARROW = "WebRTC, Opus", "Twilio, 8 kHz mu-law"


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
    services = StandIns()
    async with (
        services.serve() as url,
        servers.serve(servers.OFFHOOK, "embedded", url, options.stt_model) as server,
    ):
        wide = Caller(server.url)
        narrow = TwilioCaller(server.url, Settings.model_construct())
        turns = {
            name: await _call(name, caller, services, opener, clips)
            for name, caller in ((WIDE, wide), (NARROW, narrow))
        }
    print(render(turns))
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


def render(turns: dict[str, list[Turn]]) -> str:
    rows = ["| Line | Slots heard | Turns timed | Median wait |", "|---|---|---|---|"]
    slots, waits = {}, {}
    for name, line in turns.items():
        slots[name] = sum(scoring.slots_heard(turn.clip.slots, turn.heard) for turn in line)
        timed = [turn.wait * 1000 for turn in line if turn.wait is not None]
        if not timed:
            raise OffhookError(f"no turn was answered over {name}")
        waits[name], spoken = median(timed), sum(len(turn.clip.slots) for turn in line)
        rows.append(
            f"| {name} | {slots[name]} of {spoken} | {len(timed)} of {len(line)} "
            f"| {waits[name]:.0f} ms |"
        )
    kept = f"{slots[NARROW] / slots[WIDE]:.0%}" if slots[WIDE] else "none"
    rows.append(f"| Phone against WebRTC | {kept} | | {waits[NARROW] - waits[WIDE]:+.0f} ms |")
    return "\n".join(rows)


if __name__ == "__main__":
    entry.run(measure(parse()))
