"""Starting, signalling and waiting for child processes."""

import asyncio
import ctypes
import signal
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

HEARTBEAT = 1.0  # seconds between a child's signs of life
_PR_SET_PDEATHSIG = 1


def python() -> list[str]:
    """Without -P, a `secrets.py` in the user's folder would hide Python's from a child alone."""
    return [sys.executable, *([] if str(Path.cwd()) in sys.path else ["-P"])]


async def spawn(
    command: list[str], inherit: list[int], ignore: Iterable[int] = (), **pipes: Any
) -> Process:
    """A child that a terminal's signals do not reach, and that stops if this process is killed."""
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        for number in ignore:
            signal.signal(number, signal.SIG_IGN)
        prctl(_PR_SET_PDEATHSIG, signal.SIGINT)

    return await asyncio.create_subprocess_exec(
        *command,
        stdin=DEVNULL,
        pass_fds=inherit,
        start_new_session=True,
        preexec_fn=prepare,
        **pipes,
    )


def send(number: int, children: Iterable[Process]) -> None:
    for child in children:
        with suppress(ProcessLookupError):
            child.send_signal(number)


async def ended(children: Iterable[Process]) -> None:
    for child in list(children):
        await child.wait()
