"""Two ways to put a service on the network: our own listener, or the user's aiohttp server."""

import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from aiohttp import web

from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.chat import ChatModel
from offhook.core.errors import OffhookError
from offhook.core.recogniser import Recogniser
from offhook.core.settings import Settings
from offhook.core.synthesizer import Synthesizer
from offhook.http import access, keepalive
from offhook.http.connections import Connections
from offhook.observing import logs
from offhook.server.agent_loader import check_instructions
from offhook.server.engine_loader import Engines
from offhook.server.service import Bind, Service
from offhook.server.tls import Certificate

MAX_HEADER = 50 * 1024  # bytes; a client secret must fit
MAX_HEADERS = 100
UNREAD_WAIT = 330  # seconds for a client to read on; longer than any route waits by itself
_OF_THE_HOST = (  # settings of what the user's own server decides for a mounted app
    *("host", "port", "tls_cert", "tls_key", "max_connections"),
    *("nodes", "drain_timeout", "log_format"),
)


def create_app(
    agent: Agent | App | None = None,
    *,
    recogniser: Recogniser | None = None,
    synthesizer: Synthesizer | None = None,
    chat: ChatModel | None = None,
    **settings: Any,
) -> web.Application:
    """An aiohttp application, for `web.run_app` or `add_subapp`. The keywords are `serve`'s."""
    if given := [name for name in _OF_THE_HOST if name in settings]:
        why = "the server that runs the app decides that"
        raise OffhookError(f"create_app takes no {given[0]}, since {why}; or use offhook.serve")
    defaults = {name: Settings.model_fields[name].default for name in _OF_THE_HOST}
    checked = Settings.checked(**settings, **defaults)  # which outrank OFFHOOK_* variables
    check_instructions(agent, checked)
    access.check_exposure(checked)
    engines = Engines(recogniser=recogniser, synthesizer=synthesizer, chat=chat)
    service = Service(agent, checked, engines, mounted=True)
    if checked.api_key or checked.public_without_key:  # else every caller is on this machine
        service.manager.address = "0.0.0.0"
    running = AsyncExitStack()

    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        with logs.redacting(checked):
            async with running:  # a start-up that fails is followed by no shutdown
                running.push_async_callback(service.stop)
                await service.open(listen)
                yield

    service.web.middlewares.append(keepalive.cancel_on_disconnect)
    service.web.cleanup_ctx.append(lifetime)
    service.web.on_shutdown.append(lambda _: running.aclose())  # before the wait for sockets
    return service.web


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


class Server(Service):
    """A service on a port of its own."""

    url: str
    _runner: web.AppRunner | None = None

    async def start(self, bind: Bind = listen) -> None:
        """Listen at once, so that a taken port fails before any download; return when warm."""
        settings = self.settings
        access.check_exposure(settings)
        certificate = Certificate(settings)
        listener = bind(settings.host, settings.port)
        behind = listener.family not in (socket.AF_INET, socket.AF_INET6)  # a balancer
        where = (settings.host, settings.port) if behind else listener.getsockname()
        self.manager.address, port = where[:2]
        self.url = local_url(settings, self.manager.address, port)
        self._connections = Connections(settings, self._timeouts.headers)
        self.web.middlewares.append(self._connections.count)
        self._runner = web.AppRunner(
            self.web,
            access_log=None,
            auto_decompress=False,  # a refused body would go on inflating on the event loop
            handler_cancellation=True,
            shutdown_timeout=self._timeouts.responses,
            keepalive_timeout=self._timeouts.headers,
            max_field_size=MAX_HEADER,
            max_headers=MAX_HEADERS,
        )
        await self._runner.setup()
        assert self._runner.server
        self._connections.start(listener, self._runner.server, certificate.context)
        await self.open(bind)

    async def _end_requests(self) -> None:
        if self._runner and self._runner.server:
            await self._connections.aclose()
            await self._runner.cleanup()
