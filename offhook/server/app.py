"""The HTTP server, from binding its port to the end of its last call."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.agents.chat import INSTRUCTIONS, ChatAgent
from offhook.core.app import App
from offhook.core.call import Agent, Call
from offhook.core.devices import ruined
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http import access, handlers
from offhook.http.clients import Clients
from offhook.http.connections import Connections
from offhook.server import page
from offhook.server.agent_loader import chat_agents
from offhook.server.call_manager import CallManager
from offhook.server.engine_loader import Engines
from offhook.server.tls import Certificate
from offhook.signaling import ice
from offhook.signaling import realtime_routes as realtime
from offhook.signaling.calls import CallRoutes
from offhook.signaling.phone.routes import Phones
from offhook.speech_api import routes as speech

HEADERS_WAIT = 30.0  # seconds for a new or idle connection to bring a request's headers
MAX_HEADER = 50 * 1024  # bytes; a client secret must fit
MAX_HEADERS = 100
UNREAD_WAIT = 330  # seconds for a client to read on; longer than any route waits by itself
STOP_PATIENCE = 3.0  # seconds for tasks that ignore cancellation, and again for the engines
HANG_UP_PATIENCE = 15.0  # seconds for carriers to end their calls at a stop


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


class Server:
    """With no agent, it serves the default one. `others` are chat agents it may hand calls to."""

    url: str

    def __init__(
        self,
        agent: Agent | App | None,
        settings: Settings,
        engines: Engines | None = None,
        others: Sequence[ChatAgent] = (),
        signing: str | None = None,
    ) -> None:
        """Keyless servers that share a `signing` secret take each other's tokens."""
        if settings.speech_only:
            agent, others = _no_agent, ()
        default = agent is None
        agent = agent or ChatAgent(settings.instructions or INSTRUCTIONS)
        app = agent if isinstance(agent, App) else App(agent)
        self._chat_agents = chat_agents(app, *others)
        self.manager = CallManager(app, settings, engines or Engines())
        self.calls = self.manager.calls
        self.phones = Phones(self.manager)
        self._requests: set[asyncio.Task[None]] = set()
        self._web = web.Application(
            middlewares=[self._follow, handlers.refusals, Clients(settings).identify]
        )
        guard = access.Access(settings, self.manager.callers, signing)
        guard.install(self._web)
        self._connections = Connections(settings, HEADERS_WAIT)
        self._web.middlewares.append(self._connections.count)
        self._web.add_routes([web.get("/healthz", self._alive), web.get("/readyz", self._ready)])
        self._web.add_routes([web.get("/metrics", self._metrics), *ice.routes(settings)])
        self._web.add_routes([*page.routes(), *CallRoutes(self.manager).routes()])
        self._web.add_routes([*speech.routes(self.manager), *self.phones.routes()])
        sessions = realtime.RealtimeRoutes(self.manager, guard.tokens, app.agent, default)
        self._web.add_routes(sessions.routes())
        self._runner = web.AppRunner(
            self._web,
            access_log=None,
            auto_decompress=False,  # a refused body would go on inflating on the event loop
            handler_cancellation=True,
            shutdown_timeout=0.5,
            keepalive_timeout=HEADERS_WAIT,
            max_field_size=MAX_HEADER,
            max_headers=MAX_HEADERS,
        )

    async def start(self, bind: Callable[[str, int], socket.socket] = listen) -> None:
        """Listen at once, so that a taken port fails before any download; return when warm."""
        settings = self.manager.settings
        access.check_exposure(settings)
        certificate = Certificate(settings)
        listener = bind(settings.host, settings.port)
        behind = listener.family not in (socket.AF_INET, socket.AF_INET6)  # a balancer
        where = (settings.host, settings.port) if behind else listener.getsockname()
        self.manager.address, port = where[:2]
        self.url = local_url(settings, self.manager.address, port)
        self.manager.telemetry.start()
        await self._runner.setup()
        assert self._runner.server
        self._connections.start(listener, self._runner.server, certificate.context)
        if settings.audiosocket_port is not None:
            await self.phones.listen(bind(settings.audiosocket_host, settings.audiosocket_port))
        for agent in self._chat_agents:
            await agent.tools.list()
        await self.manager.engines.load(settings, self._chat_agents)
        self.manager.closed = None

    async def drain(self) -> None:
        """Take no more work, and wait for the calls, requests and sockets in progress."""
        await self.manager.drain()
        if self._requests:
            await asyncio.wait(self._requests)

    async def stop(self) -> None:
        """End every call, and give its tools and its end hook until their own deadlines.

        If it is cancelled it abandons them, and still closes the records and the engines.
        """
        try:
            await asyncio.gather(
                self.manager.close(STOP_PATIENCE), self.phones.close(HANG_UP_PATIENCE)
            )
        finally:
            await self._connections.aclose()
            if self._runner.server:
                await self._runner.cleanup()
            if self.manager.recorder:
                await self.manager.recorder.aclose()
            closing = [self.manager.engines.aclose(), self.manager.telemetry.aclose()]
            closing += [agent.tools.aclose() for agent in self._chat_agents]
            await asyncio.wait(map(asyncio.create_task, closing), timeout=STOP_PATIENCE)

    @web.middleware
    async def _follow(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if task := asyncio.current_task():  # which ends once the response has been sent
            self._requests.add(task)
            task.add_done_callback(self._requests.discard)
        response = await handler(request)
        if response.status >= 400 and request.path not in ("/healthz", "/readyz"):
            self.manager.telemetry.refused(response.status)
        return response

    async def _metrics(self, request: web.Request) -> web.Response:
        body, content_type = self.manager.telemetry.exposition()
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _alive(self, request: web.Request) -> web.Response:
        if fault := ruined():  # only a restart mends it
            raise handlers.Refusal(503, fault)
        return web.json_response({"status": "alive"})

    async def _ready(self, request: web.Request) -> web.Response:
        if self.manager.settings.speech_only:
            self.manager.check_open()
        else:
            self.manager.check_room()
        return web.json_response({"status": "ready", "calls": len(self.calls)})


async def _no_agent(call: Call, said: str) -> AsyncIterator[str]:
    """Holds the agent's place on a speech-only server, which takes no calls."""
    yield ""
