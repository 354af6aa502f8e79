"""Measure offhook beside Pipecat. Tables go to standard output, each trial to standard error."""

import argparse
import asyncio
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

from benchmarks import entry, load_report, material, plot, report, servers
from benchmarks.conversation import Dial
from benchmarks.scenarios import SCENARIOS, Results
from benchmarks.servers import OFFHOOK, PEERS, RELEASE, Engines
from benchmarks.standins import StandIns
from offhook.core.errors import OffhookError

_SECONDS_A_CLIP = 60  # with the clip's own length, bounds a scenario
_PROGRAMS = ("voice", "phone", "realtime")  # scenarios that are programs of their own
_SYSTEMS = (*PEERS, RELEASE)
_NAMES = (*SCENARIOS, *_PROGRAMS)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", help=f"any of {', '.join(_NAMES)} (default: all)")
    add("--clips", type=int, metavar="N", help="clips in each scenario (default: its own number)")
    add("--speech", type=Path, metavar="DIR", default=Path(__file__).parents[2] / "shared/speech")
    add("--half", choices=("report", "tune", "all"), default="report")
    add("--peers", type=lambda text: text.split(","), help=f"any of {','.join(_SYSTEMS)}")
    add("--stt-model", default="openai/whisper-tiny", help="both systems' embedded recogniser")
    add("--plot", type=Path, metavar="FILE", help="write an SVG of the wait against calls")
    add("--chart", type=Path, metavar="FILE", help="write an SVG of where the wait goes")
    options = parser.parse_args()
    for given, known in ((options.scenarios, _NAMES), (options.peers or [], _SYSTEMS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if options.clips is not None and options.clips < 1:
        parser.error("--clips must be at least 1")
    for flag, file in (("--plot", options.plot), ("--chart", options.chart)):
        if file and not file.parent.is_dir():
            parser.error(f"{flag}: there is no folder {file.parent}")
    return options


def plan(names: list[str], peers: list[str] | None) -> dict[tuple[str, Engines], list[str]]:
    """The scenarios of each server, so that it is started once."""
    chosen = [name for name in names or SCENARIOS if name not in _PROGRAMS]
    wanted = {(name, peer) for name in chosen for peer in peers or SCENARIOS[name].peers}
    wanted |= {("wait", peer) for name, peer in wanted if name == "loss"}  # its clean line
    if "backchannels" in names:  # surviving them means nothing if nothing else stops a reply
        wanted |= {("interruptions", peer) for peer in peers or SCENARIOS["interruptions"].peers}
    runs: dict[tuple[str, Engines], list[str]] = {}
    for name, scenario in SCENARIOS.items():
        for peer in _SYSTEMS:
            # Pipecat has no defaults, and a ratio is to the release or to Pipecat, never to both.
            if peer == RELEASE:
                fits = RELEASE in scenario.peers
            else:
                fits = peer == OFFHOOK or (
                    RELEASE not in scenario.peers and scenario.engines != "defaults"
                )
            if (name, peer) in wanted and fits:
                runs.setdefault((peer, scenario.engines), []).append(name)
    return runs


async def measure(options: argparse.Namespace) -> int:
    began = time.monotonic()
    runs = plan(options.scenarios, options.peers)
    # A short order, about which nothing is measured, opens each call.
    shortest = min(material.orders(options.speech, "tune", 20), key=lambda c: abs(c.seconds - 1.5))
    opener = replace(shortest, text="A coffee, please.")
    setup = report.machine()
    if any(peer not in (OFFHOOK, RELEASE) for peer, _ in runs):
        setup += f"; Pipecat {servers.install_pipecat()}"
    clips = {
        name: await scenario.make(options.speech, options.half, options.clips or scenario.count)
        for name, scenario in SCENARIOS.items()
        if any(name in names for names in runs.values())
    }
    results: dict[str, dict[str, Results]] = {name: {} for name in clips}
    failures = []
    services = StandIns()
    async with services.serve() as url:
        for (peer, engines), names in runs.items():
            try:
                async with servers.serve(peer, engines, url, options.stt_model) as server:
                    dial = Dial(server, services, opener)
                    for name in names:
                        _note(f"[{time.monotonic() - began:.0f} s] {name}: {peer}")
                        limit = 300 + sum(clip.seconds + _SECONDS_A_CLIP for clip in clips[name])
                        try:
                            async with asyncio.timeout(limit):
                                results[name][peer] = await SCENARIOS[name].run(dial, clips[name])
                            _note_trials(results[name][peer])
                        except (OffhookError, TimeoutError) as error:
                            failures.append(f"{name}, {peer}: {str(error) or 'out of time'}")
            except OffhookError as error:
                failures.append(f"{', '.join(names)}, {peer}: {error}")
    print(report.render(results))
    for name in (name for name in options.scenarios or _NAMES if name in _PROGRAMS):
        _note(f"[{time.monotonic() - began:.0f} s] {name}")
        print(flush=True)
        flags = [] if name == "voice" else ["--speech", options.speech]
        program = await asyncio.create_subprocess_exec(
            sys.executable, "-m", f"benchmarks.{name}", *flags
        )
        if await program.wait():
            failures.append(f"{name}: it exited with status {program.returncode}")
    if options.plot and (curves := load_report.curves(results)):
        options.plot.write_text(plot.svg(curves))
    elif options.plot:
        failures.append("--plot: it needs `capacity` or `capacity-embedded`")
    if options.chart and (stages := report.stages(results)):
        options.chart.write_text(plot.stages(stages))
    elif options.chart:
        failures.append("--chart: it needs `wait`, `defaults` or `standins`")
    minutes = (time.monotonic() - began) / 60
    print(f"\n{setup}; {options.stt_model}; clips: {options.half}; {minutes:.1f} minutes.")
    for failure in failures:
        print(f"\n**Not measured:** {failure}")
    return 1 if failures else 0


def _note_trials(results: Results) -> None:
    for trial in results:
        values = {field.name: getattr(trial, field.name) for field in fields(trial)[1:]}
        shown = (f"{k}={round(v, 3) if isinstance(v, float) else v!r}" for k, v in values.items())
        _note(f"  {trial.clip.name}: {' '.join(shown)}")


def _note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    entry.run(measure(parse()))
