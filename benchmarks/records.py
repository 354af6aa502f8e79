"""What recording costs a call: `python -m benchmarks.records`.

Calls are played to the recorder alone, in real time, and then again with no recorder. In each the
caller's line is open, the agent sounds half of the time at 48 kHz, and a turn takes five seconds.
"""

import asyncio
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from offhook.core.audio import FRAME_SECONDS
from offhook.core.call import Usage
from offhook.core.observer import CallObserver
from offhook.records.recorder import Recorder

CALLS, SECONDS, TURN = 50, 10, 250  # a turn is counted in frames
HISTORY = [{"role": "user", "content": f"{n} " + "word " * 15} for n in range(40)]


async def play(recorder: Recorder | None) -> tuple[float, float]:
    """Returns the CPU seconds of the process, and of the event loop's thread."""
    loop, noise = asyncio.get_running_loop(), np.random.default_rng(0).random(960, np.float32)
    facts = {"agent": None, "recording": True, "usage": Usage(), "end_reason": "", "language": "en"}
    calls: list[Any] = [SimpleNamespace(id=str(n), metadata={}, **facts) for n in range(CALLS)]
    observers = [
        recorder.observer(call, loop, 48000) if recorder else CallObserver() for call in calls
    ]
    began, process, thread = loop.time(), time.process_time(), time.thread_time()
    for observer in observers:
        observer.note({"type": "connected"})
    for beat in range(round(SECONDS / FRAME_SECONDS)):
        await asyncio.sleep(began + beat * FRAME_SECONDS - loop.time())
        for n, observer in enumerate(observers):
            phase = (beat + 5 * n) % TURN
            observer.on_caller_audio(noise[:320])
            observer.on_agent_audio(noise if phase < TURN / 2 else None)
            if phase == 0:
                observer.note({"type": "request", "messages": HISTORY})
            elif phase % 8 == 0:
                observer.note({"type": "word", "turn": 1, "text": " word"})
    if recorder:
        await recorder.aclose()
    return time.process_time() - process, time.thread_time() - thread


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cost = np.subtract(await play(Recorder(Path(folder))), await play(None))
        size = sum(path.stat().st_size for path in Path(folder).glob("*/*"))
    whole, on_loop = 100 * cost / CALLS / SECONDS
    print(f"a call: {whole:.2f}% of a core, {on_loop:.2f}% on the event loop")
    print(f"{size / CALLS / SECONDS * 60 / 1e6:.2f} MB a minute")


if __name__ == "__main__":
    asyncio.run(main())
