"""`offhook call`: play clips to a server as turns, and report what was said and how soon."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from offhook.client.caller import SAMPLE_RATE, BaseCaller, levels_of
from offhook.client.webrtc import Caller
from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.media import files

MAX_CALLS = 1000
GREETING_WAIT = 1.0  # seconds of silence after which no greeting is expected
ANSWER_WAIT = 20.0  # seconds from the end of a clip to the first sound
REPLY_WAIT = 180.0  # seconds that one reply may last
_STAGGER = 2.0  # seconds over which the calls begin, since real callers do not speak in unison


@dataclass(frozen=True)
class _Clip:
    name: str
    samples: Samples
    speech_level: float


@dataclass
class _Outcome:
    """Of one call: the wait of each answered turn, in ms, and what went wrong."""

    waits: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


async def run(
    url: str,
    clips: list[Path],
    calls: int = 1,
    key: str | None = None,
    phone: Callable[[str], BaseCaller] | None = None,
) -> int:
    """Returns the exit status: 0 if every turn of every call was answered without an error.

    A bad argument or clip raises `OffhookError` before anything is dialled. `phone` makes a
    caller for a URL, in place of WebRTC's.
    """
    if not 1 <= calls <= MAX_CALLS:
        raise OffhookError(f"--calls must be from 1 to {MAX_CALLS}")
    turns = [_load(path) for path in clips]
    callers = [phone(url) if phone else Caller(url, key) for _ in range(calls)]

    async def one(n: int) -> _Outcome:
        await asyncio.sleep(_STAGGER * n / calls)
        return await _converse(callers[n], turns, watched=calls == 1)

    outcomes = await asyncio.gather(*map(one, range(calls)))
    failures = Counter(failure for outcome in outcomes for failure in outcome.failures)
    waits = [wait for outcome in outcomes for wait in outcome.waits]
    if calls > 1:
        failed = sum(bool(outcome.failures) for outcome in outcomes)
        _show(
            f"{calls} calls, {failed} failed; {len(waits)} of {calls * len(turns)} turns answered"
        )
    if len(waits) > 1:
        median, p95 = np.percentile(waits, [50, 95])
        _show(f"wait: median {median:.0f} ms, p95 {p95:.0f} ms, longest {max(waits):.0f} ms")
    for failure, count in failures.most_common():
        print(f"offhook: {failure}" + (f" ({count} times)" if count > 1 else ""), file=sys.stderr)
    return 1 if failures else 0


def _load(path: Path) -> _Clip:
    samples = files.read(path, SAMPLE_RATE)
    levels = levels_of(samples)
    if not levels.any():
        raise OffhookError(f"{path} holds no sound")
    # Speech is what stands above the recording's own noise, within 20 to 40 dB of its peak.
    noise, peak = float(np.percentile(levels, 10)), float(levels.max())
    return _Clip(path.name, samples, min(max(2 * noise, peak / 100), peak / 10))


async def _converse(caller: BaseCaller, clips: list[_Clip], watched: bool) -> _Outcome:
    outcome, show = _Outcome(), _show if watched else lambda line: None

    def on_event(event: Event) -> None:
        if event.get("type") == "error":
            outcome.failures.append(f"the server reported: {event.get('message')}")
        elif line := _describe(event):
            show(line)

    caller.on_event = on_event
    try:
        async with caller:
            if watched and isinstance(caller, Caller):
                caller.send({"type": "app", "data": {"offhook": "timeline", "tools": True}})
            await asyncio.sleep(GREETING_WAIT)
            await _listening(caller)
            for clip in clips:
                said = await caller.play(clip.samples, clip.speech_level)
                try:
                    async with asyncio.timeout(ANSWER_WAIT):
                        answered = await _answer(caller, said.last)
                except TimeoutError:
                    outcome.failures.append(f"no answer to {clip.name} within {ANSWER_WAIT:g} s")
                    continue
                outcome.waits.append((answered - said.last) * 1000)
                await _listening(caller)
                show(f"  wait: {outcome.waits[-1]:.0f} ms, measured here, after {clip.name}")
    except OffhookError as error:
        outcome.failures.append(str(error))
    return outcome


async def _answer(caller: BaseCaller, spoken: float) -> float:
    """When the answer began. Sound that was already playing as the clip ended is not one."""
    if any(packet.audible and spoken - 0.1 < packet.at <= spoken for packet in caller.packets):
        spoken = await caller.quiet(0.1) or spoken
    return await caller.audible(spoken)


async def _listening(caller: BaseCaller) -> None:
    """Wait until the agent has finished, by its own account and by its audio."""
    deadline = time.monotonic() + REPLY_WAIT
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await caller.quiet(0.3)
            states = [event.get("state") for event in caller.events if event.get("type") == "state"]
            if caller.ended or not states or states[-1] == "listening":
                return
        await asyncio.sleep(0.1)
    raise OffhookError(f"the agent had not finished after {REPLY_WAIT:g} s")


def _describe(event: Event) -> str | None:
    match event:
        case {"type": "transcript", "final": True, "text": text} if text:
            return f"caller: {text}"
        case {"type": "reply", "text": text}:
            return f"agent:  {text}"
        case {"type": "interruption", "heard": heard}:
            return f"agent:  {heard} [interrupted]"
        case {"type": "latency", "total_ms": int() | float() as total, "stages": dict(stages)}:
            parts = ", ".join(f"{stage} {ms:.0f}" for stage, ms in stages.items())
            return f"  server: {total:.0f} ms ({parts})"
        case {"type": "step", "stage": "tool", "name": name, "arguments": arguments}:
            return f"  tool: {name}({arguments})"
        case {"type": "step", "stage": "tool", "result": result}:
            return f"  result: {result}"
        case {"type": "hangup", "reason": reason}:
            return f"the server hung up ({reason})"
    return None


def _show(line: str) -> None:
    """Print one line. A server's text must not control the terminal."""
    print("".join(c if c.isprintable() else " " for c in line), flush=True)
