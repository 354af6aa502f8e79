"""Notices a client that vanished without closing, so that its work stops and its place is freed.

TCP is asked, since pings would go unanswered by a client that is merely not reading just now.
"""

import asyncio
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.http import bodies

PERIOD = 2  # seconds between looks, and between probes of a silent connection
UNANSWERED = 5  # probes, or repeats of a segment, in a row
_CLOSED_LOOK = 0.5  # seconds


@contextmanager
def watch(request: web.Request) -> Iterator[None]:
    connection, loop = request.get_extra_info("socket"), asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def look() -> None:
        nonlocal timer
        with suppress(OSError):  # it is closed, or is not TCP
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connection.setsockopt(socket.IPPROTO_TCP, option, PERIOD)
            _, _, repeats, probes = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 4)
            if max(repeats, probes) >= UNANSWERED:
                bodies.cut_off(request)
            timer = loop.call_later(PERIOD, look)

    if connection and sys.platform == "linux":
        timer = loop.call_later(PERIOD, look)
    try:
        yield
    finally:
        if timer:
            timer.cancel()


@web.middleware
async def cancel_on_disconnect(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Does what aiohttp's `handler_cancellation` does, which a user's server may leave off."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task

    def look() -> None:
        nonlocal timer
        if request.transport is None:
            task.cancel()
        else:
            timer = loop.call_later(_CLOSED_LOOK, look)

    timer = loop.call_later(_CLOSED_LOOK, look)
    try:
        return await handler(request)
    finally:
        timer.cancel()


current_call = watch
