"""The embedded voice over HTTP, against piper-tts in process: `python -m benchmarks.voice`.

Both speak the same texts with the same voice file, in alternating rounds. offhook's audio is
counted as a client gets it, with the silence at the start of a clause already trimmed. The
server's splitter cuts each long text in two, as it would for any client; piper-tts says it whole.
"""

import asyncio
import json
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import aiohttp

from benchmarks import report, servers
from benchmarks.piper_peer import audible_seconds
from benchmarks.tables import ms, table
from offhook.core.errors import OffhookError
from offhook.engines.hub import fetch

SHORT = (
    "Sure, what size would you like that in?",
    "Your order will be ready in ten minutes.",
    "I can move that booking to next Tuesday.",
    "Please hold while I look up your account.",
)
LONG = (
    "I have booked a table for four people on Friday evening and sent the details to the number"
    " that you called from.",
    "The parcel left our warehouse this morning and should reach your address before the end of the"
    " day on Thursday.",
    "We can replace the broken part at no charge as long as you bring the receipt to any of our"
    " shops this month.",
    "Your appointment with the dentist has been moved to the following week because the clinic is"
    " closed on Monday.",
)
ROUNDS = 3
_FIRST = 0.2  # seconds of audible audio
_REST = 0.1  # before each trial, so that the other side's threads have stopped spinning

Streams = Sequence[Sequence[str]]
"""What each of several simultaneous clients says, one text after another."""


@dataclass
class Trial:
    said: list[tuple[float, float]]
    """For each text, the seconds until its first audible 200 ms, and its seconds of audio."""
    took: float
    generator: float = 0.0
    """The CPU seconds of this process."""


Speaker = Callable[[Streams], Awaitable[Trial]]
Results = dict[str, list[Trial]]


@asynccontextmanager
async def _offhook() -> AsyncIterator[Speaker]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    process = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("offhook"), "serve", "--speech-only", "--device", "cpu"),
        *("--voice", servers.VOICE, "--port", str(port)),
        env={name: value for name, value in os.environ.items() if not name.startswith("OFFHOOK_")},
        stdout=sys.stderr,
    )

    async def say(text: str) -> tuple[float, float]:
        body = {"input": text, "response_format": "pcm", "stream_format": "audio"}
        began, first, pcm = time.perf_counter(), 0.0, b""
        async with http.post(f"{url}/v1/audio/speech", json=body) as response:
            sample_rate = int(response.headers["X-Audio-Sample-Rate"])
            async for data in response.content.iter_any():
                pcm += data
                if not first and audible_seconds(pcm, sample_rate) >= _FIRST:
                    first = time.perf_counter() - began
        return first, len(pcm) / 2 / sample_rate

    async def in_turn(texts: Sequence[str]) -> list[tuple[float, float]]:
        return [await say(text) for text in texts]

    async def speak(streams: Streams) -> Trial:
        began, used = time.perf_counter(), time.process_time()
        said = [one for stream in await asyncio.gather(*map(in_turn, streams)) for one in stream]
        return Trial(said, time.perf_counter() - began, time.process_time() - used)

    try:
        await servers._until_ready(process, url)
        timeout = aiohttp.ClientTimeout(total=120)
        async with aiohttp.ClientSession(raise_for_status=True, timeout=timeout) as http:
            yield speak
    finally:
        await servers._stop(process)


@asynccontextmanager
async def _piper() -> AsyncIterator[Speaker]:
    servers.install_pipecat()
    fetch("rhasspy/piper-voices", f"{servers._VOICE_FILE}.json")
    process = await asyncio.create_subprocess_exec(
        *(servers._PYTHON, "-I", Path(__file__).with_name("piper_peer.py")),
        fetch("rhasspy/piper-voices", servers._VOICE_FILE),
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )

    async def speak(streams: Streams) -> Trial:
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(streams).encode() + b"\n")
        if not (line := await process.stdout.readline()):
            raise OffhookError("piper-tts exited")
        return Trial(**json.loads(line))

    try:
        yield speak
    finally:
        await servers._stop(process)


async def measure() -> tuple[Results, Results]:
    """offhook's trials and piper-tts's."""
    trials: list[tuple[str, Streams]] = [
        *(("short", [[text]]) for text in SHORT),
        *(("long", [[text]]) for text in LONG),
        ("eight", [[text] for text in SHORT + LONG]),
    ]
    ours: Results = defaultdict(list)
    theirs: Results = defaultdict(list)
    async with _piper() as piper, _offhook() as offhook:
        for speak in (piper, offhook):  # not timed
            await speak([[SHORT[0], LONG[0]]])
            await speak([[SHORT[1]], [SHORT[2]]])
        for _ in range(ROUNDS):
            for name, streams in trials:
                for speak, results in ((piper, theirs), (offhook, ours)):
                    await asyncio.sleep(_REST)
                    results[name].append(await speak(streams))
    return ours, theirs


def _rows(ours: Results, theirs: Results) -> Iterator[list[str]]:
    def row(measure: str, a: str, b: str, ratio: float, least: float, on: list[Trial]) -> list[str]:
        target = [f"at least {least}", "yes" if ratio >= least else "**no**"] if least else ["", ""]
        share = sum(trial.generator for trial in on) / sum(trial.took for trial in on)
        return [measure, a, b, f"{ratio:.2f}", *target, f"{share:.1%} of a core"]

    def speed(trials: list[Trial]) -> float:
        return sum(seconds for t in trials for _, seconds in t.said) / sum(t.took for t in trials)

    for results in (ours, theirs):
        results["one"] = results["short"] + results["long"]
    sooner = []
    for name, size in (("short", 40), ("long", 110)):
        a, b = (median(trial.said[0][0] for trial in side[name]) for side in (ours, theirs))
        sooner.append(b / a)
        measure = f"First audible 200 ms, {size} characters, median of {len(ours[name])}"
        yield row(measure, ms(a), ms(b), b / a, 0, ours[name])
    yield row("Times sooner, geometric mean", "", "", geometric_mean(sooner), 5, ours["one"])
    for measure, name, peer, least in (
        ("Audio seconds a second, one stream", "one", "one", 1.2),
        ("Eight streams, against piper-tts's one", "eight", "one", 1.5),
        ("Eight streams, against piper-tts on eight threads", "eight", "eight", 1.5),
    ):
        a, b = speed(ours[name]), speed(theirs[peer])
        yield row(measure, f"{a:.1f}", f"{b:.1f}", a / b, least, ours[name])


def main() -> None:
    try:
        ours, theirs = asyncio.run(measure())
    except (OffhookError, aiohttp.ClientError, TimeoutError) as error:
        sys.exit(str(error) or "offhook did not answer in time")
    header = ["Measure", "offhook", "piper-tts", "Ratio", "Target", "Met", "Load generator"]
    print(report.machine(), table(header, _rows(ours, theirs)), sep="\n\n")


if __name__ == "__main__":
    main()
