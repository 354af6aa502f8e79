"""One agent's routes, with the calls and engines behind them: their start, drain and stop."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.agents.chat import ChatAgent
from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.devices import ruined
from offhook.core.errors import describe
from offhook.core.settings import Settings, secret
from offhook.http.access import Access, check_exposure
from offhook.http.clients import Clients
from offhook.http.errors import Refusal, refusals
from offhook.http.listener import listen, local_url, serving
from offhook.http.routes import Allow, allow
from offhook.http.tokens import TokenIssuer
from offhook.runtime.session import Session
from offhook.server import dial_routes, page
from offhook.server.agent_loader import as_app, chat_agents
from offhook.server.call_manager import CallManager
from offhook.server.dialer import Dialer
from offhook.server.engine_loader import Engines
from offhook.server.load_gauge import LoadGauge
from offhook.server.reloader import Reloader
from offhook.signaling import ice, webrtc
from offhook.signaling.phone.routes import Phones
from offhook.signaling.realtime_routes import RealtimeRoutes
from offhook.signaling.sip import agent as sip
from offhook.speech_api import routes as speech
from offhook.transports.monitor import MonitorRoutes
from offhook.transports.rest import LiveCallRoutes

log = logging.getLogger(__name__)

Bind = Callable[[str, int], socket.socket]

_START_HOOK = 60.0  # seconds of a drain for a call's start hook, which its length leaves out
_HANG_UP_WAIT = 15.0  # seconds at a stop, for carriers to end their calls
_RESPONSE_WAIT = 0.5  # seconds at a stop, for the last responses to be sent


class Server:
    """With no agent, it serves the default one."""

    url: str
    """There once it has started."""

    def __init__(
        self,
        agent: Agent | App | None,
        settings: Settings,
        engines: Engines | None = None,
        *,
        others: Sequence[ChatAgent] = (),
        signing_key: str | None = None,
        reloader: Reloader | None = None,
        mounted: bool = False,
        gauge: Callable[..., LoadGauge] = LoadGauge,
        header_timeout: float = 30.0,
        task_timeout: float = 3.0,
    ) -> None:
        """`others` are chat agents that it may hand calls to, and `gauge` makes its load gauge.

        Servers with no API key take each other's tokens if they share a `signing_key`.
        A new or idle connection has `header_timeout` seconds to bring a request. At a stop, tasks
        that ignore cancellation get `task_timeout` seconds, and so do the engines.
        """
        app = as_app(agent, settings)
        self.settings = settings
        self.manager = CallManager(app, settings, engines or Engines(), gauge)
        self.calls = self.manager.calls
        self.phones = Phones(self.manager)
        self.dialer = self.manager.exchange = Dialer(self.manager, self.phones)
        self.sip: sip.UserAgent | None = None
        self.requests: set[asyncio.Task[None]] = set()
        self._header_timeout, self._task_timeout = header_timeout, task_timeout
        self._chat_agents = [] if settings.speech_only else chat_agents(app, *others)
        self._reloader = reloader
        self._background: set[asyncio.Task[None]] = set()
        self._listening = AsyncExitStack()
        self.web = web.Application(middlewares=[self._track, refusals, Clients(settings).identify])
        tokens = TokenIssuer(secret(settings.api_key) or signing_key)
        self._realtime = RealtimeRoutes(self.manager, tokens, app.agent, agent is None)
        self.web.add_routes(
            [
                web.get("/healthz", allow(Allow.ANYONE, self._alive)),
                web.get("/readyz", allow(Allow.ANYONE, self._ready)),
                web.get("/metrics", self._metrics),
                web.post("/v1/tokens", tokens.create),
                *page.routes(),
                *ice.routes(settings),
                *webrtc.routes(
                    self.manager, partial(dial_routes.create, self.manager, self.dialer)
                ),
                *dial_routes.routes(self.manager, self.dialer),
                *MonitorRoutes(self.manager).routes(),
                *LiveCallRoutes(self.manager).routes(),
                *self._realtime.routes(),
                *self.phones.routes(),
                *speech.routes(self.manager.engines, settings, self.manager),
            ]
        )
        Access(settings, self.manager.callers, tokens, mounted).install(self.web)

    async def start(self, bind: Bind = listen) -> None:
        """Listen at once, so that a taken port fails before any download; return when warm."""
        settings, stack = self.settings, self._listening
        check_exposure(settings)
        sock = stack.enter_context(bind(settings.host, settings.port))
        public = sock.family in (socket.AF_INET, socket.AF_INET6)  # else it is behind our balancer
        where = sock.getsockname() if public else (settings.host, settings.port)
        self.manager.address, self.url = where[0], local_url(settings, where[0], where[1])
        await stack.enter_async_context(serving(self.web, sock, settings, self._header_timeout))
        await self.open(bind)

    async def open(self, bind: Bind = listen) -> None:
        """Load and warm the engines, and then take work from whoever serves `web`."""
        settings = self.settings
        if settings.audiosocket_port is not None:
            await self.phones.listen(bind(settings.audiosocket_host, settings.audiosocket_port))
        if sip.wanted(settings):
            self.sip = self.dialer.sip = sip.UserAgent(self.manager)
            await self.sip.listen()
        for agent in self._chat_agents:
            await agent.tools.list()
        await self.manager.engines.load(settings, self._chat_agents)
        self.manager.closed = None
        self.dialer.start()
        if self.sip:
            self.sip.register()
        if self._reloader:
            self._spawn(self._reloader.watch(self.replace_agent))

    async def replace_agent(self, agent: Agent | App, others: Sequence[ChatAgent] = ()) -> None:
        """For new calls; those in progress keep theirs. If it raises, nothing has changed."""
        app = as_app(agent, self.settings)
        new = [] if self.settings.speech_only else chat_agents(app, *others)
        try:
            for each in new:
                await each.tools.list()
            await self.manager.engines.check_agents(self.settings, new)
        except BaseException:
            await _close_tools([each for each in new if each not in self._chat_agents])
            raise
        old = [each for each in self._chat_agents if each not in new]
        self.manager.app, self._realtime.agent, self._chat_agents = app, app.agent, new
        self._spawn(self._retire(old, self.manager.unfinished()))
        self._spawn(self._warm(new))

    async def drain(self) -> None:
        """Take no more work, and wait for the calls, requests and sockets in progress."""
        seconds = self.settings.drain_timeout
        if seconds is None:  # only a request that never ends can reach this
            seconds = self.settings.max_call_length + self.settings.connect_timeout + _START_HOOK
        log.info("draining for up to %g s; calls in progress: %d", seconds, len(self.calls))
        try:
            async with asyncio.timeout(seconds):
                await self.manager.drain(
                    lambda: self.phones.expecting() or bool(self.sip and self.sip.calls)
                )
                if self.requests:
                    await asyncio.wait(self.requests)
        except TimeoutError:
            log.warning("the drain's time has passed; calls to hang up on: %d", len(self.calls))

    async def stop(self) -> None:
        """End every call, and give its tools and its end hook until their own deadlines.

        If it is cancelled it abandons them, and still closes the records and the engines.
        """
        self.dialer.stop()
        try:
            lines = [each.close(_HANG_UP_WAIT) for each in (self.phones, self.sip) if each]
            await asyncio.gather(self.manager.close(self._task_timeout), *lines)
        finally:
            if self.requests:
                await asyncio.wait(self.requests, timeout=_RESPONSE_WAIT)
            for task in self.requests:
                task.cancel()
            await self._listening.aclose()
            if self.manager.recorder:
                await self.manager.recorder.aclose()
            for task in self._background:
                task.cancel()
            closing = [self.manager.engines.aclose(), self.manager.telemetry.aclose()]
            closing += [agent.tools.aclose() for agent in self._chat_agents]
            tasks = [*map(asyncio.create_task, closing), *self._background]
            await asyncio.wait(tasks, timeout=self._task_timeout)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def _retire(self, agents: list[ChatAgent], calls: list[Session]) -> None:
        """Close old agents' MCP servers, once the calls that may use them have finished."""
        try:
            for session in calls:
                await session.finished.wait()
        finally:
            await _close_tools(agents)

    async def _warm(self, agents: list[ChatAgent]) -> None:
        try:
            await self.manager.engines.warm(agents)
        except Exception as error:
            log.error("the chat model is not ready for the new agent: %s", describe(error))

    @web.middleware
    async def _track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if task := asyncio.current_task():  # which ends once the response has been sent
            self.requests.add(task)
            task.add_done_callback(self.requests.discard)
        response = await handler(request)
        if response.status >= 400 and not request.path.endswith(("/healthz", "/readyz")):
            self.manager.telemetry.metrics.refusals.labels(response.status).inc()
        return response

    async def _metrics(self, request: web.Request) -> web.Response:
        body, content_type = self.manager.telemetry.metrics.exposition()
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _alive(self, request: web.Request) -> web.Response:
        if fault := ruined():  # only a restart mends it
            raise Refusal(503, fault)
        return web.json_response({"status": "alive"})

    async def _ready(self, request: web.Request) -> web.Response:
        if self.settings.speech_only:
            self.manager.check_open()
        else:
            self.manager.check_room()
        return web.json_response({"status": "ready", "calls": len(self.calls)})


async def _close_tools(agents: Sequence[ChatAgent]) -> None:
    await asyncio.gather(*(agent.tools.aclose() for agent in agents))
