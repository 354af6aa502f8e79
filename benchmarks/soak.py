"""`python -m benchmarks.soak`: does a server come out of many rough calls as it went in?"""

import argparse
import asyncio
import json
import os
import random
import re
import signal
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from benchmarks import entry
from benchmarks.soak_calls import TIMEOUT, Callers, Services, spoken
from offhook.core.errors import OffhookError

MEMORY = 1.10
"""Of the baseline, RSS may end this high: the allocator keeps some of what is freed."""
OBJECTS = 2_000
"""Python objects may end this many over the baseline, as bounded caches fill."""
DRIFT = 0.05
"""Seconds by which the median wait may rise from the long call's first third to its last."""
_SETTLE = 150.0  # the most seconds that a server gets to finish with the calls that have left
_TO_DRIFT = 15  # the fewest turns that say anything about drift


@dataclass
class Census:
    calls: int
    tasks: list[str]
    threads: int
    named_threads: list[str]
    sockets: int
    descriptors: int
    objects: int
    of_calls: dict[str, int]
    """Objects that belong to one call, by class, whether still in use or garbage."""
    held: int
    """Calls that a timer, not yet due, still refers to through its context."""
    megabytes: float
    happened: dict[str, int]
    pauses: list[float]
    """Of the full garbage collections since the census before."""

    HEAD = "                 calls  tasks  threads  sockets  descriptors  objects  RSS, MB"

    @property
    def keeps_calls(self) -> bool:
        """More of them than the timers account for."""
        left = self.of_calls
        return max(left.get("LiveCall", 0), left.get("_Peer", 0), bool(left)) > self.held

    def row(self, name: str) -> str:
        return (
            f"{name:<16}{self.calls:6}{len(self.tasks):7}{self.threads:9}{self.sockets:9}"
            f"{self.descriptors:13}{self.objects:9,}{self.megabytes:9.1f}"
        )


@dataclass
class Outcome:
    baseline: Census
    end: Census
    counts: Counter[str]
    failures: Counter[str]
    waits: list[float]
    pauses: list[float]
    tracebacks: list[str] = field(default_factory=list)

    def leaks(self) -> list[str]:
        """What is wrong, of the things that do not depend on the machine's speed or allocator."""
        before, after = self.baseline, self.end
        found = [
            f"{name}: {getattr(before, name)} became {getattr(after, name)}"
            for name in ("calls", "tasks", "sockets", "descriptors")
            if getattr(before, name) != getattr(after, name)
        ]
        if after.threads > before.threads:
            found.append(f"threads: {before.threads} became {after.threads}, {after.named_threads}")
        if after.keeps_calls:
            found.append(f"objects of calls that are over: {after.of_calls}")
        return found + [f"the server logged: {each}" for each in self.tracebacks[:5]]

    def faults(self) -> list[str]:
        before, after = self.baseline, self.end
        found = self.leaks() + [f"{n} failed, {why}" for why, n in self.failures.items()]
        if after.objects > before.objects + OBJECTS:
            found.append(f"objects: {before.objects:,} became {after.objects:,}")
        if after.megabytes > before.megabytes * MEMORY:
            found.append(f"RSS: {before.megabytes:.0f} MB became {after.megabytes:.0f}")
        if (thirds := self.thirds) and thirds[2] > thirds[0] + DRIFT:
            found.append("the long call's wait drifted")
        return found

    @property
    def thirds(self) -> list[float]:
        """The median wait in each third of the long call."""
        size = len(self.waits) // 3
        parts = self.waits[:size], self.waits[size:-size], self.waits[-size:]
        return list(map(statistics.median, parts)) if len(self.waits) >= _TO_DRIFT else []


class _Server:
    def __init__(self, process: asyncio.subprocess.Process, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.pauses: list[float] = []
        self._process = process

    async def line(self) -> bytes:
        assert self._process.stdout
        if not (line := await self._process.stdout.readline()):
            raise OffhookError(f"the server exited with status {await self._process.wait()}")
        return line

    async def census(self) -> Census:
        self._process.send_signal(signal.SIGUSR1)
        inside, process = json.loads(await self.line()), psutil.Process(self._process.pid)
        outside = {
            "threads": process.num_threads(),
            "sockets": len(process.net_connections("inet")),
            "descriptors": process.num_fds(),
            "megabytes": process.memory_info().rss / 1e6,
        }
        async with aiohttp.request("GET", f"{self.url}/v1/calls") as response:
            calls = len((await response.json())["data"])
        self.pauses += inside["pauses"]
        return Census(calls, **inside, **outside)

    async def settled(self, timers: bool = False) -> Census:
        """Once no call is left and nothing has changed for a while, or else after long enough.

        With `timers`, also wait out those that the calls started.
        """
        seen, deadline = [], time.monotonic() + _SETTLE
        while True:
            await asyncio.sleep(1)
            now = await self.census()
            seen.append((now.tasks, now.threads, now.descriptors))
            quiet = not now.calls and now.sockets == 2  # those that listen
            quiet &= not (now.of_calls if timers else now.keeps_calls)
            if (quiet and seen[-2:] == [seen[-1]] * 2) or time.monotonic() > deadline:
                return now


@asynccontextmanager
async def _serve(services: str, ports: list[int], folder: Path) -> AsyncIterator[_Server]:
    flags = {"port": ports[0], "audiosocket-port": ports[1], "record-dir": folder / "records"}
    for kind in ("llm", "stt", "tts"):
        flags |= {f"{kind}-url": services, f"{kind}-timeout": TIMEOUT}
    flags |= {"stall-timeout": TIMEOUT, "connect-timeout": 8, "workers": 1}
    env = {name: value for name, value in os.environ.items() if not name.startswith("OFFHOOK_")}
    agent = f"{Path(__file__).with_name('soak_server.py')}:app"
    with (folder / "log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "offhook", "serve", agent),
            *(f"--{name}={value}" for name, value in flags.items()),
            env=env,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
    try:
        server = _Server(process, ports[0])
        await server.line()  # it is ready
        yield server
    finally:
        if process.returncode is None:
            process.kill()
        else:
            print((folder / "log").read_text()[-2000:], file=sys.stderr)
        await process.wait()


async def soak(
    calls: int,
    minutes: float,
    warm_up: int,
    seed: int = 0,
    fault_share: float = 0.05,
    at_once: int = 16,
    wait_out_timers: bool = True,
    show: Callable[[str], None] = print,
) -> Outcome:
    """The short calls are spread over the long one, as far as `at_once` allows."""
    counts: Counter[str] = Counter()
    clip, room = spoken(), asyncio.Semaphore(at_once)
    services = Services(random.Random(seed), fault_share, counts)
    with ExitStack() as stack:
        spare = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        ports = [each.getsockname()[1] for each in spare]

    async def short_calls(numbers: range, gap: float, shown_every: int = 0) -> None:
        async with asyncio.TaskGroup() as group:
            for done, number in enumerate(numbers):
                await room.acquire()
                call = group.create_task(callers.short(number, random.Random(f"{seed} {number}")))
                call.add_done_callback(lambda _: room.release())
                await asyncio.sleep(gap)
                if shown_every and done and not done % shown_every:
                    show((await server.census()).row(f"after {done:,}"))

    with tempfile.TemporaryDirectory() as folder, services.crowded(clip):
        # Idle connections are soon closed, so any that stays is one that the server has leaked.
        failing = services.serve(services.fail, keepalive_timeout=2)
        async with failing as url, _serve(url, ports, Path(folder)) as server:
            callers, gap = Callers(server.url, ports[1], clip, counts), minutes * 60 / max(calls, 1)
            show(Census.HEAD)
            show((await server.census()).row("cold"))
            await short_calls(range(7, 7 + warm_up), min(gap, 0.5))
            baseline = await server.settled()
            show(baseline.row("baseline"))
            counts.clear()
            server.pauses.clear()
            waits, _ = await asyncio.gather(
                callers.long(minutes * 60), short_calls(range(calls), gap, max(calls // 10, 1))
            )
            end = await server.settled(wait_out_timers)
            show(end.row("end"))
            show(f"objects of calls that are left: {end.of_calls or 'none'}")
        counts += Counter(end.happened) - Counter(baseline.happened)
        counts += Counter(records=len(list(Path(folder).glob("records/*"))) - warm_up)
        log = Path(folder, "log").read_text()
    tracebacks = list(dict.fromkeys(re.findall(r'(?:.*\n){2}  File ".*\n(?:  .*\n)*', log)))
    return Outcome(baseline, end, counts, callers.failures, waits, server.pauses, tracebacks)


async def main() -> bool:
    """Returns whether anything is off its baseline."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="short calls [1000]")
    parser.add_argument("--minutes", type=float, default=30, help="of the long call [30]")
    parser.add_argument("--warm-up", type=int, default=48, help="calls before the baseline [48]")
    parser.add_argument("--fault-share", type=float, default=0.05, help="of requests [0.05]")
    parser.add_argument("--at-once", type=int, default=16, help="the most short calls [16]")
    parser.add_argument("--seed", type=int, default=0)
    outcome = await soak(**vars(parser.parse_args()), show=lambda s: print(s, flush=True))
    print()
    for name, count in sorted(outcome.counts.items()):
        print(f"{name:<28}{count:6,}")
    if pauses := [pause * 1000 for pause in outcome.pauses]:
        middle = statistics.median(pauses)
        print(
            f"\n{len(pauses)} full collections: median {middle:.0f} ms, most {max(pauses):.0f} ms"
        )
    thirds = ", ".join(f"{wait * 1000:.0f} ms" for wait in outcome.thirds) or "too few to tell"
    print(f"the long call's {len(outcome.waits)} turns, median wait by thirds: {thirds}")
    print("\n".join(f"FAILED {each}" for each in outcome.faults()) or "everything is at baseline")
    return bool(outcome.faults())


if __name__ == "__main__":
    entry.run(main())
