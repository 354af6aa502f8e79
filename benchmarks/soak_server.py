"""The agent of a soak, for `offhook serve`. On SIGUSR1 it prints what its process holds.

It only looks: it neither runs the garbage collector nor keeps anything of a call alive.
"""

import asyncio
import gc
import json
import signal
import threading
import time
from collections import Counter

import offhook
from offhook.runtime.agent_run import calling_run

_OF_A_CALL = {"LiveCall", "Reply", "RTCPeerConnection", "WebSocketResponse", "Graph"}
_happened: Counter[str] = Counter()
_pauses: list[float] = []


async def _tally(call: offhook.Call) -> None:
    _happened[f"ended: {call.end_reason}"] += 1
    _happened["barge-ins"] += call.usage.interruptions


def _time_collection(phase: str, info: dict[str, int]) -> None:
    """In CPU time, which is how long the event loop stands still on a machine with a free core."""
    if info["generation"] == 2:
        _pauses.append(time.thread_time() - (_pauses.pop() if phase == "stop" else 0))


def _census() -> None:
    kinds = Counter(map(type, gc.get_objects()))
    of_calls = {
        kind.__name__: count
        for kind, count in kinds.items()
        if _OF_A_CALL.intersection(base.__name__ for base in kind.__mro__)
    }
    timers = asyncio.get_running_loop()._scheduled  # type: ignore[attr-defined]
    runs = filter(None, (timer._context.get(calling_run) for timer in timers))
    census = {
        "held": len({run._call.id for run in runs}),
        "tasks": sorted(task.get_coro().__qualname__ for task in asyncio.all_tasks()),  # type: ignore[union-attr]
        "named_threads": sorted(thread.name for thread in threading.enumerate()),
        "objects": kinds.total(),
        "of_calls": of_calls,
        "happened": _happened,
        "pauses": _pauses,
    }
    print(json.dumps(census), flush=True)
    _pauses.clear()


gc.callbacks.append(_time_collection)
signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(_census))
app = offhook.App(offhook.ChatAgent(), on_end=_tally)
