"""A server as a whole process: its event loop, its signals and its exit.

A drain can outlast a process manager's patience: by default Docker kills after 10 s, Kubernetes
after 30 s and systemd after 90 s.

The loop is asyncio's own. Neither uvloop nor reading every socket on one beat made a busy server
cheaper, and the second added to the wait.
"""

import asyncio
import atexit
import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from offhook.core import devices
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http.listener import listen
from offhook.observing import logs
from offhook.server import gc_tuning
from offhook.server.agent_loader import load_agent
from offhook.server.engine_loader import Engines
from offhook.server.reloader import Reloader
from offhook.server.server import Bind, Server

log = logging.getLogger(__name__)

_GPU_POLL = 1.0  # seconds between checks that the GPU can still be used
_FORCED_EXIT = 3.0  # seconds that a forced exit may take
# Nothing sends SIGTERM on Windows, so there Ctrl-Break stands for it.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGTERM)}


def load_server(
    target: str | None,
    settings: Settings,
    signing_key: str | None = None,
    engines: Engines | None = None,
) -> Server:
    """The server of `offhook serve TARGET`."""
    logs.configure(settings)
    if settings.reload:
        if not target:
            raise OffhookError("--reload needs an agent to watch, as FILE.py:NAME or MODULE:NAME")
        reloader = Reloader(target)
        first, others = reloader.load()
        return Server(first, settings, engines, others=others, reloader=reloader)
    agent, others = load_agent(target) if target else (None, [])
    return Server(agent, settings, engines, others=others, signing_key=signing_key)


def run(server: Server, bind: Bind = listen, ready: Callable[[], None] | None = None) -> None:
    """A supervised node gives `ready`, which is called in place of printing its address.

    Such a node may get one signal from several senders, so a repeat means nothing to it.
    """
    # Not `asyncio.run`, which would wait for ever on an agent that ignores its cancellation.
    loop = asyncio.new_event_loop()
    started, terminated = asyncio.Event(), asyncio.Event()
    closing: asyncio.Task[None] | None = None

    async def serve() -> None:
        try:
            await server.start(bind)
        except asyncio.CancelledError:
            atexit.register(_exit_now)
            raise
        started.set()
        sweeping = asyncio.create_task(gc_tuning.sweep(server.calls))
        try:
            await asyncio.sleep(0)  # its first collection is a long one
            if server.sip and server.settings.sip_port is not None:
                log.info("SIP is on port %d", server.sip.network.port)
            ready() if ready else print(f"offhook is ready: open {server.url}", flush=True)
            while not (terminated.is_set() or devices.ruined()):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_GPU_POLL):
                        await terminated.wait()
            await server.drain()
            if fault := devices.ruined():  # so that whatever runs this process starts a new one
                raise OffhookError(fault)
        finally:
            sweeping.cancel()

    def stop(number: int) -> None:
        repeated = terminated.is_set() and not ready
        if closing and repeated:
            log.warning("leaving now, without waiting for tools and end hooks")
            closing.cancel()  # it still saves the calls' records
            closing.add_done_callback(lambda _: _exit_now())
            loop.call_later(_FORCED_EXIT, _exit_now)
        elif repeated or number == signal.SIGINT or not started.is_set():
            main.cancel()
        terminated.set()

    main = loop.create_task(serve())
    with _signals(loop, stop), contextlib.closing(loop):
        try:
            with contextlib.suppress(asyncio.CancelledError):
                loop.run_until_complete(main)
        finally:
            closing = loop.create_task(server.stop())
            loop.run_until_complete(asyncio.wait([closing]))
            closing.result()


@contextlib.contextmanager
def _signals(loop: asyncio.AbstractEventLoop, handle: Callable[[int], None]) -> Iterator[None]:
    """Have the loop call `handle` on each signal to stop. Only the main thread gets signals."""
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                restoring.callback(signal.signal, number, signal.getsignal(number))
                try:
                    loop.add_signal_handler(number, handle, number)
                except NotImplementedError:  # on Windows
                    signal.signal(number, lambda n, _: loop.call_soon_threadsafe(handle, n))
        yield


def _exit_now() -> None:
    """Exit without winding Python down, which waits for threads, and aborts if one is in torch."""
    sys.stdout.flush()
    os._exit(0)
