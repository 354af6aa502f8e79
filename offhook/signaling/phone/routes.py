"""The ways in for phone calls, and the sockets that are open."""

import asyncio
import logging
import socket
import sys
from functools import partial

from aiohttp import web

from offhook.http import bodies, clients
from offhook.http.errors import Refusal
from offhook.http.routes import Allow, allow
from offhook.server.call_manager import CallManager
from offhook.signaling.phone.tickets import Tickets, checked, new_uuid
from offhook.signaling.phone.webhooks import (
    MAX_FORM,
    TelnyxWebhooks,
    TwilioWebhooks,
    Webhooks,
    form,
)
from offhook.transports.phone.audiosocket import AudioSocket
from offhook.transports.phone.bridge import Bridge
from offhook.transports.phone.stream import MAX_MESSAGE, Stream

log = logging.getLogger(__name__)

SPARE_SOCKETS = 256  # beyond --max-calls, for those that have yet to start a call or to close
_HEARTBEAT = 6.0  # seconds without a message until a stream is pinged; a pong gets half as long
_UNACKNOWLEDGED = 10_000  # milliseconds, after which an AudioSocket's peer has vanished
_TCP = (socket.AF_INET, socket.AF_INET6)  # our own balancer uses Unix sockets


class Phones:
    def __init__(self, manager: CallManager) -> None:
        self.audiosocket_port: int | None = None
        self._manager = manager
        self._settings = manager.settings
        self._carriers = (TwilioWebhooks(manager), TelnyxWebhooks(manager))
        self._asterisk_tickets = Tickets[dict[str, str]]()
        self._bridges: dict[asyncio.Task[None], Bridge] = {}
        self._listener: asyncio.Server | None = None
        manager.expecting = self._expecting

    def routes(self) -> list[web.RouteDef]:
        routes = [web.post("/v1/asterisk/calls", self._announce)]
        for webhooks in self._carriers:
            root, rule = f"/v1/{webhooks.name}", Allow[webhooks.name.upper()]
            stream = allow(rule, partial(self._stream, webhooks))
            routes += [
                web.post(f"{root}/voice", allow(rule, webhooks.voice)),
                web.post(f"{root}/transfer/{{ticket}}", allow(rule, webhooks.transfer)),
                web.get(f"{root}/stream", stream),
                web.get(f"{root}/stream/{{ticket}}", stream),
            ]
        return routes

    async def listen(self, listener: socket.socket) -> None:
        """Take AudioSocket calls."""
        if listener.family in _TCP:
            self.audiosocket_port = listener.getsockname()[1]
        self._listener = await asyncio.start_server(self._audiosocket, sock=listener)

    async def close(self, patience: float) -> None:
        if self._listener:
            self._listener.close()
        for bridge in self._bridges.values():
            bridge.end("shutdown")
        if self._bridges:
            await asyncio.wait(self._bridges, timeout=patience)

    async def _stream(self, webhooks: Webhooks, request: web.Request) -> web.StreamResponse:
        announced = webhooks.admit_stream(request)
        held = announced.returns_to if announced else None
        if not held:  # else the call has its place
            self._check_room(promised=announced is not None)
        stream = web.WebSocketResponse(
            timeout=1.0, heartbeat=_HEARTBEAT, compress=False, max_msg_size=MAX_MESSAGE
        )
        await stream.prepare(request)
        if not request.transport:
            return stream
        if held and held.resume(request.transport, stream):
            await held.closed.wait()
        else:
            carrier, way_back = webhooks.carrier(announced), webhooks.way_back(request)
            bridge = Stream(self._manager, request.transport, stream, carrier, way_back)
            bridge.promised |= announced is not None
            # A closed socket cancels its handler, while its `stop` may still be unread.
            await asyncio.shield(self._run(bridge))
        return stream

    async def _announce(self, request: web.Request) -> web.Response:
        """AudioSocket carries only a UUID, so a dialplan trades the call's details for one."""
        self._manager.check_room()
        details = checked({**request.query, **dict(form(await bodies.read(request, MAX_FORM)))})
        return web.Response(
            text=self._asterisk_tickets.issue(new_uuid(self._settings.node), details)
        )

    def _audiosocket(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        settings, line = self._settings, writer.get_extra_info("socket")
        if line.family in _TCP:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does only its own
            if sys.platform == "linux":
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED)
        strict = not (settings.public_without_key or clients.is_loopback(settings.audiosocket_host))
        try:
            self._check_room(self._asterisk_tickets.waiting(settings.connect_timeout))
        except Refusal as refusal:
            log.warning("refused a call from asterisk: %s", refusal)
            writer.close()
        else:
            self._run(AudioSocket(self._manager, reader, writer, self._asterisk_tickets, strict))

    def _expecting(self) -> bool:
        patience = self._settings.connect_timeout
        streams = any(each.tickets.waiting(patience) for each in self._carriers)
        return bool(self._bridges) or streams or self._asterisk_tickets.waiting(patience)

    def _check_room(self, promised: bool) -> None:
        self._manager.check_room(promised)
        if len(self._bridges) >= self._settings.max_calls + SPARE_SOCKETS:
            raise Refusal(503, "too many phone sockets are open without a call")

    def _run(self, bridge: Bridge) -> "asyncio.Task[None]":
        task = asyncio.create_task(bridge.run())
        self._bridges[task] = bridge
        task.add_done_callback(self._bridges.pop)
        return task
