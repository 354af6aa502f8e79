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

from offhook.core.clock import Alarm
from offhook.http import bodies

PERIOD = 2  # seconds between checks, and between probes of a silent connection
UNANSWERED = 5  # probes, or repeats of a segment, in a row
_CLOSED_POLL = 0.5  # seconds


@contextmanager
def watch(request: web.Request) -> Iterator[None]:
    connection, loop = request.get_extra_info("socket"), asyncio.get_running_loop()

    def check() -> None:
        with suppress(OSError):  # it is closed, or is not TCP
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connection.setsockopt(socket.IPPROTO_TCP, option, PERIOD)
            _, _, repeats, probes = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 4)
            if max(repeats, probes) >= UNANSWERED:
                bodies.cut_off(request)
            alarm.set(loop.time() + PERIOD)

    alarm = Alarm(loop, check)
    if connection and sys.platform == "linux":
        alarm.set(loop.time() + PERIOD)
    try:
        yield
    finally:
        alarm.set(None)


@web.middleware
async def cancel_on_disconnect(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Does what aiohttp's `handler_cancellation` does, which a user's server may leave off."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task

    def check() -> None:
        if request.transport is None:
            task.cancel()
        else:
            alarm.set(loop.time() + _CLOSED_POLL)

    alarm = Alarm(loop, check)
    alarm.set(loop.time() + _CLOSED_POLL)
    try:
        return await handler(request)
    finally:
        alarm.set(None)
