"""The ways in for phone calls, and the sockets that are open."""

import asyncio
import logging
import socket
from functools import partial

from aiohttp import web

from offhook.core.errors import Failure, OffhookError
from offhook.core.settings import flag
from offhook.http import bodies, clients
from offhook.http.errors import Refusal
from offhook.http.routes import Allow, allow
from offhook.signaling.phone import more_webhooks, webhooks
from offhook.signaling.phone.tickets import Tickets, checked, new_uuid
from offhook.transports.leg import CallHost, Leg, Outbound
from offhook.transports.phone.audiosocket import AudioSocket
from offhook.transports.phone.bridge import Bridge
from offhook.transports.phone.stream import MAX_MESSAGE

log = logging.getLogger(__name__)

SPARE_SOCKETS = 256  # beyond --max-calls, for those that have yet to start a call or to close


class Phones:
    def __init__(self, host: CallHost) -> None:
        self.audiosocket_port: int | None = None
        self.legs: set[Leg] = set()
        self._host = host
        self._settings = host.settings
        self._twilio, self._telnyx = webhooks.TwilioWebhooks(host), webhooks.TelnyxWebhooks(host)
        self._carriers = self._twilio, self._telnyx, *(each(host) for each in more_webhooks.ALL)
        self._dials_by = self._dialling_carrier()
        self._asterisk_tickets = Tickets[dict[str, str]]()
        self._listener: asyncio.Server | None = None

    def routes(self) -> list[web.RouteDef]:
        routes = [web.post("/v1/asterisk/calls", self._announce)]
        for each in self._carriers:
            root, rule = f"/v1/{each.carrier.name}", Allow[each.carrier.name.upper()]
            stream = allow(rule, partial(self._stream, each))
            routes += [
                web.get(f"{root}/stream", stream),
                web.get(f"{root}/stream/{{ticket}}", stream),
            ]
            for name in each.paths:
                path = f"{root}/{name}" + "/{ticket}" * (name != "voice")
                routes.append(web.post(path, allow(rule, getattr(each, name))))
        return routes

    def dial(self, to: str, caller: str | None) -> Outbound:
        if not self._dials_by:
            ways = "--sip-trunk, --twilio-account-sid or --telnyx-connection-id"
            raise Refusal(400, f"a number can be dialled only with {ways}")
        if not caller:
            raise Refusal(400, "a carrier needs the number to call from, or --dial-from", "from")
        return self._dials_by.new_dialled(to, caller)

    def _dialling_carrier(self) -> webhooks.Webhooks | None:
        settings = self._settings
        ways = {"twilio_account_sid": "twilio_auth_token", "telnyx_connection_id": "telnyx_api_key"}
        chosen = [name for name in ("sip_trunk", *ways) if getattr(settings, name)]
        if len(chosen) > 1:
            raise OffhookError(
                f"{' and '.join(map(flag, chosen))} both dial numbers; give only one"
            )
        if not chosen or chosen[0] not in ways:
            return None
        if not (settings.public_url and getattr(settings, ways[chosen[0]])):
            raise OffhookError(f"{flag(chosen[0])} needs {flag(ways[chosen[0]])} and --public-url")
        return self._twilio if settings.twilio_account_sid else self._telnyx

    async def listen(self, listener: socket.socket) -> None:
        """Take AudioSocket calls."""
        if listener.family in (socket.AF_INET, socket.AF_INET6):  # our balancer uses Unix sockets
            self.audiosocket_port = listener.getsockname()[1]
        self._listener = await asyncio.start_server(self._audiosocket, sock=listener)

    async def close(self, patience: float) -> None:
        if self._listener:
            self._listener.close()
        for leg in self.legs:
            leg.end("shutdown")
        if self.legs:
            await asyncio.wait([leg.closed for leg in self.legs], timeout=patience)

    def expecting(self) -> bool:
        """Whether a socket is open, or a call that was promised a place has yet to start."""
        patience = self._settings.connect_timeout
        announced = any(each.tickets.waiting(patience) for each in self._carriers)
        return bool(self.legs) or announced or self._asterisk_tickets.waiting(patience)

    async def _stream(self, hooks: webhooks.Webhooks, request: web.Request) -> web.StreamResponse:
        announced = hooks.admit_stream(request)
        stream = announced.returns_to if announced else None
        if not stream:  # else the call has its place
            self._check_room(promised=announced is not None)
        heartbeat = self._host.limits.stream_heartbeat
        websocket = web.WebSocketResponse(
            timeout=1.0, heartbeat=heartbeat, compress=False, max_msg_size=MAX_MESSAGE
        )
        await websocket.prepare(request)
        if not (connection := request.transport):
            return websocket
        if not (stream and stream.resume(connection, websocket)):
            if stream and stream.leg.outbound:  # it has ended, and must not become a new call
                await websocket.close()
                return websocket
            self._start(stream := hooks.new_stream(request, websocket, announced), connection)
        # A closed socket cancels this handler but not the leg, which may yet read a `stop`.
        await stream.leg.wait_closed()
        return websocket

    async def _announce(self, request: web.Request) -> web.Response:
        """AudioSocket carries only a UUID, so a dialplan trades the call's details for one."""
        self._host.check_room()
        form = webhooks.form(await bodies.read(request, webhooks.MAX_FORM))
        details, uuid = checked({**request.query, **dict(form)}), new_uuid(self._settings.node)
        return web.Response(text=self._asterisk_tickets.issue(uuid, details))

    def _audiosocket(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            self._check_room(self._asterisk_tickets.waiting(self._settings.connect_timeout))
        except Refusal as refusal:
            log.warning("refused a call from asterisk: %s", str(refusal))
            writer.close()
        else:
            promised = not self._host.draining.is_set()
            self._start(AudioSocket(reader, writer, promised, self._redeem), writer.transport)

    def _redeem(self, uuid: str) -> dict[str, str] | None:
        """A port that others can reach takes only a UUID that was announced."""
        settings, details = self._settings, self._asterisk_tickets.redeem(uuid)
        is_open = settings.public_without_key or clients.is_loopback(settings.audiosocket_host)
        if details is None and not is_open:
            raise Failure("its UUID did not come from /v1/asterisk/calls")
        return details

    def _check_room(self, promised: bool) -> None:
        self._host.check_room(promised)
        if len(self.legs) >= self._settings.max_calls + SPARE_SOCKETS:
            raise Refusal(503, "too many phone sockets are open without a call")

    def _start(self, bridge: Bridge, connection: asyncio.WriteTransport) -> None:
        self.legs.add(leg := Leg(self._host, bridge))
        leg.closed.add_done_callback(lambda _: self.legs.remove(leg))
        bridge.start(connection)
