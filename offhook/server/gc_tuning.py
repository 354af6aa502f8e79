"""When Python's collector runs in a server. A full collection stalls every call while it runs."""

import asyncio
import gc
from collections.abc import Sized
from typing import NoReturn

# Seconds after the last call. Timers that a call started, even cancelled ones, hold it until they
# are due, which for a service's idle connections is two minutes.
_IDLE = (2, 4, 8, 16, 32, 64, 128)


def freeze() -> None:
    """Call it once the models are loaded."""
    gc.freeze()  # or each full collection would walk the models' objects
    gc.collect()  # or Python would wait for new objects worth a quarter of those
    gc.set_threshold(700, 10, 0)  # it still waits for a quarter of what is in use


async def sweep(calls: Sized) -> NoReturn:
    """Run it from the moment that the models are loaded, until it is cancelled.

    A call that has ended is a cycle of a few hundred objects, aiortc's among them, that holds far
    more memory than their number tells Python. Left alone, hundreds of calls would pile up.
    """
    freeze()
    idle = max(_IDLE)
    while True:
        await asyncio.sleep(1)
        idle = 0 if calls else idle + 1
        if idle in _IDLE:
            gc.collect()
