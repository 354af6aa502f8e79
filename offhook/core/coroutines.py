"""Small pieces that asyncio lacks."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from typing import Any


async def first(*work: Coroutine[Any, Any, Any], when: str = asyncio.FIRST_COMPLETED) -> None:
    """Run until one of them ends, then cancel the rest. Its error is raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        for task in (await asyncio.wait(tasks, return_when=when))[0] if tasks else ():
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def together(*work: Coroutine[Any, Any, Any]) -> None:
    """Run until all have ended, or one fails. Its error is raised."""
    await first(*work, when=asyncio.FIRST_EXCEPTION)


async def only(text: str) -> AsyncIterator[str]:
    """A stream of one piece."""
    yield text
