"""The HTTP server, from binding its port to the end of its last call."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Sequence

from aiohttp import web

from offhook.agents.chat import INSTRUCTIONS, ChatAgent
from offhook.core.app import App
from offhook.core.call import Agent, Call
from offhook.core.errors import OffhookError
from offhook.engines import Engines
from offhook.settings import Settings
from offhook.signaling import http, ice, page
from offhook.signaling.calls import CallRoutes
from offhook.signaling.phone.routes import OWN_CREDENTIALS, Phones
from offhook.signaling.realtime import routes as realtime
from offhook.signaling.speech import routes as speech
from offhook.signaling.switchboard import Switchboard

STOP_PATIENCE = 3.0  # seconds for calls' tools and hooks, and again for the engines


class Server:
    """With no agent, it serves the default one. `others` are chat agents it may hand calls to."""

    url: str

    def __init__(
        self,
        agent: Agent | App | None,
        settings: Settings,
        engines: Engines | None = None,
        others: Sequence[ChatAgent] = (),
    ) -> None:
        if settings.speech_only:
            agent, others = _no_agent, ()
        default = agent is None
        agent = agent or ChatAgent(settings.instructions or INSTRUCTIONS)
        app = agent if isinstance(agent, App) else App(agent)
        self._chat_agents = list({a for a in (app.agent, *others) if isinstance(a, ChatAgent)})
        self.board = Switchboard(app, settings, engines or Engines())
        self.calls = self.board.calls
        self.phones = Phones(self.board)
        key = settings.api_key.get_secret_value() if settings.api_key else None
        exempt = (*OWN_CREDENTIALS, realtime.PATH)
        self._web = web.Application(
            middlewares=[http.refusals, *([http.require_key(key, exempt)] if key else [])]
        )
        http.share_with(self._web, settings.allow_origins, public=realtime.CALLS)
        self._web.add_routes([web.get("/healthz", self._alive), web.get("/readyz", self._ready)])
        self._web.add_routes([web.get("/metrics", self._metrics), *ice.routes(settings)])
        self._web.add_routes([*page.routes(), *CallRoutes(self.board).routes()])
        self._web.add_routes([*speech.routes(self.board), *self.phones.routes()])
        self._web.add_routes(realtime.RealtimeRoutes(self.board, app.agent, default).routes())
        self._runner = web.AppRunner(
            self._web, access_log=None, handler_cancellation=True, shutdown_timeout=0.5
        )

    async def start(self) -> None:
        """Listen at once, so that a taken port fails before any download; return when warm."""
        settings = self.board.settings
        listener = _listen(settings.host, settings.port)
        self.board.address, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.board.address, self.board.address)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.board.observer.start()
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        if settings.audiosocket_port is not None:
            await self.phones.listen(_listen(settings.audiosocket_host, settings.audiosocket_port))
        for agent in self._chat_agents:
            await agent.tools.list()
        await self.board.engines.load(settings, self._chat_agents)
        self.board.closed = None

    async def stop(self) -> None:
        await self.board.close(STOP_PATIENCE)
        await self.phones.close(STOP_PATIENCE)
        if self._runner.server:
            await self._runner.cleanup()
        closing = [self.board.engines.aclose(), *(a.tools.aclose() for a in self._chat_agents)]
        closing.append(self.board.observer.aclose())
        if self.board.recorder:
            closing.append(self.board.recorder.aclose())
        await asyncio.wait(map(asyncio.create_task, closing), timeout=STOP_PATIENCE)

    async def _metrics(self, request: web.Request) -> web.Response:
        body, content_type = self.board.observer.exposition()
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _alive(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def _ready(self, request: web.Request) -> web.Response:
        if self.board.settings.speech_only:
            self.board.check_open()
        else:
            self.board.check_room()
        return web.json_response({"status": "ready", "calls": len(self.calls)})


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise OffhookError(f"cannot listen on {host}:{port}: {why}") from None


async def _no_agent(call: Call, said: str) -> AsyncIterator[str]:
    """Holds the agent's place on a speech-only server, which takes no calls."""
    yield ""
