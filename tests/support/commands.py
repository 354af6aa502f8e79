"""Running the `offhook` command in a folder of its own, as a user does."""

import asyncio
import os
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Done(NamedTuple):
    status: int
    out: str
    err: str


async def python(folder, *arguments, typed="", **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    process = await asyncio.create_subprocess_exec(
        sys.executable, *map(str, arguments), cwd=folder, env=environment, **pipes
    )
    out, err = await process.communicate(typed.encode())
    return Done(process.returncode, out.decode(), err.decode())


async def offhook(folder, *arguments, **more):
    return await python(folder, "-m", "offhook", *arguments, **more)
