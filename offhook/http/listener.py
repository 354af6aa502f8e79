"""Serving an aiohttp application on a socket of our own, with TLS and limits on connections."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http.connections import Connections
from offhook.http.tls import Certificate

log = logging.getLogger(__name__)

MAX_HEADER = 50 * 1024  # bytes; a client secret must fit
MAX_HEADERS = 100
UNREAD_WAIT = 330  # seconds for a client to read on; longer than any route waits by itself
_BACKLOG = 1024
_AT_A_TIME = 8  # connections accepted before the calls get the event loop again
_PAUSE = 1.0  # seconds, after the system has refused to accept


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (while")[0]
        if isinstance(error, socket.gaierror) or (error.errno or 0) < 0:
            why = "no such host"
        raise OffhookError(f"cannot listen on {host}:{port}: {why}") from None
    if sys.platform == "linux":  # its connections inherit this
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_WAIT * 1000)
    return listener


def local_url(settings: Settings, address: str, port: int) -> str:
    """How this machine reaches a server that is bound there."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, settings: Settings, header_timeout: float
) -> AsyncIterator[None]:
    """Accept by hand, since asyncio's server would hide a connection until its TLS handshake."""
    loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()
    certificate, connections = Certificate(settings), Connections(settings)
    app.middlewares.append(connections.count)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,  # a refused body would go on inflating on the event loop
        handler_cancellation=True,
        shutdown_timeout=0.1,  # the server has already waited for its requests
        keepalive_timeout=header_timeout,
        max_field_size=MAX_HEADER,
        max_headers=MAX_HEADERS,
    )

    async def connect(sock: socket.socket) -> None:
        if certificate.renew():
            log.info("the renewed certificate is in use")
        assert runner.server
        tls = certificate.context
        with suppress(OSError):  # a handshake that failed
            await loop.connect_accepted_socket(
                runner.server, sock, ssl=tls, ssl_handshake_timeout=header_timeout if tls else None
            )

    async def accept() -> None:
        while True:
            for _ in range(_AT_A_TIME):
                try:
                    sock, peer = await loop.sock_accept(listener)
                except ConnectionError:
                    continue
                except OSError as error:
                    log.error("cannot accept a connection: %s", error.strerror)
                    await asyncio.sleep(_PAUSE)
                    continue
                if connections.admit(sock, peer[0] if isinstance(peer, tuple) else ""):
                    tasks.add(task := asyncio.create_task(connect(sock)))
                    task.add_done_callback(tasks.discard)
                else:
                    sock.close()
            await asyncio.sleep(0)

    listener.setblocking(False)
    listener.listen(_BACKLOG)
    await runner.setup()
    tasks.add(asyncio.create_task(accept()))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await runner.cleanup()
