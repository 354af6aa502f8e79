"""The ways in for phone calls, and who may use them."""

import asyncio
import logging
import secrets
import socket
from urllib.parse import parse_qsl

from aiohttp import web

from offhook.core.errors import Private
from offhook.settings import secret
from offhook.signaling import access, http
from offhook.signaling.http import Refusal
from offhook.signaling.phone.audiosocket import AudioSocket
from offhook.signaling.phone.bridge import Bridge
from offhook.signaling.phone.carriers import Telnyx, Twilio
from offhook.signaling.phone.stream import MAX_MESSAGE, Stream
from offhook.signaling.phone.tickets import Tickets, checked, new_uuid
from offhook.signaling.switchboard import Switchboard

log = logging.getLogger(__name__)

SPARE_SOCKETS = 256  # beyond --max-calls, for those that have yet to start a call or to close
_MAX_FORM = 64 * 1024
_HEARTBEAT = 6.0  # seconds without a message until a stream is pinged; a pong gets half as long
_UNACKNOWLEDGED = 10_000  # milliseconds, after which an AudioSocket's peer has vanished
_IDS = {"From": "from", "To": "to", "CallSid": "call_id", "AccountSid": "account_id"}


class Phones:
    def __init__(self, board: Switchboard) -> None:
        self.audiosocket_port: int | None = None
        self._board = board
        self._settings = board.settings
        self._twilio_calls = Tickets()  # by their ids, which prove nothing
        self._telnyx_tickets = Tickets()
        self._asterisk_tickets = Tickets()
        self._bridges: dict[asyncio.Task[None], Bridge] = {}
        self._listener: asyncio.Server | None = None
        board.expecting = self._expecting

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/twilio/voice", self._twilio_voice),
            web.get("/v1/twilio/stream", self._twilio_stream),
            web.get("/v1/twilio/stream/{node}", self._twilio_stream),
            web.post("/v1/telnyx/voice", self._telnyx_voice),
            web.get("/v1/telnyx/stream", self._telnyx_stream),
            web.get("/v1/telnyx/stream/{ticket}", self._telnyx_stream),
            web.post("/v1/asterisk/calls", self._announce),
        ]

    async def listen(self, listener: socket.socket) -> None:
        """Take AudioSocket calls."""
        if listener.family != socket.AF_UNIX:
            self.audiosocket_port = listener.getsockname()[1]
        self._listener = await asyncio.start_server(self._audiosocket, sock=listener)

    async def close(self, patience: float) -> None:
        if self._listener:
            self._listener.close()
        for bridge in self._bridges.values():
            bridge.end("shutdown")
        if self._bridges:
            await asyncio.wait(self._bridges, timeout=patience)

    async def _twilio_voice(self, request: web.Request) -> web.Response:
        twilio, form = Twilio(self._settings), _form(await http.body(request, _MAX_FORM))
        url = self._base(request) + request.raw_path
        self._admit_twilio(request, twilio.signed(url, form, request.headers))
        self._board.check_room()
        metadata = _metadata(request, form)
        self._twilio_calls.issue(metadata.get("call_id", ""), {})
        markup = twilio.answer(self._twilio_url(request, self._settings.node), metadata)
        return web.Response(text=markup, content_type="text/xml")

    async def _twilio_stream(self, request: web.Request) -> web.StreamResponse:
        twilio, url = (
            Twilio(self._settings),
            self._twilio_url(request, request.match_info.get("node")),
        )
        self._admit_twilio(request, twilio.signed(url, (), request.headers))
        return await self._carry(request, twilio, announced=self._twilio_calls)

    def _twilio_url(self, request: web.Request, node: str | None) -> str:
        return self._stream(request, f"twilio/stream/{node}" if node else "twilio/stream")

    async def _telnyx_voice(self, request: web.Request) -> web.Response:
        telnyx, body = Telnyx(self._settings), await http.body(request, _MAX_FORM)
        self._admit_telnyx(request, telnyx.signed(body, request.headers))
        self._board.check_room()
        ticket = self._board.mark(secrets.token_hex(16))
        self._telnyx_tickets.issue(ticket, _metadata(request, _form(body)))
        markup = telnyx.answer(self._stream(request, f"telnyx/stream/{ticket}"))
        return web.Response(text=markup, content_type="text/xml")

    async def _telnyx_stream(self, request: web.Request) -> web.StreamResponse:
        ticket = self._telnyx_tickets.redeem(request.match_info.get("ticket", ""))
        telnyx = Telnyx(self._settings, ticket)
        self._admit_telnyx(request, ticket is not None or telnyx.has_token(request.headers))
        return await self._carry(request, telnyx, promised=ticket is not None)

    async def _announce(self, request: web.Request) -> web.Response:
        """AudioSocket carries only a UUID, so a dialplan trades the call's details for one."""
        self._board.check_room()
        form = _form(await http.body(request, _MAX_FORM))
        details = checked({**request.query, **dict(form)})
        return web.Response(
            text=self._asterisk_tickets.issue(new_uuid(self._settings.node), details)
        )

    def _admit_twilio(self, request: web.Request, proven: bool) -> None:
        guarded = bool(secret(self._settings.twilio_auth_token))
        self._admit(request, proven, guarded, "--twilio-auth-token")

    def _admit_telnyx(self, request: web.Request, proven: bool) -> None:
        guarded = bool(self._settings.telnyx_public_key or self._settings.telnyx_stream_token)
        self._admit(request, proven, guarded, "--telnyx-public-key or --telnyx-stream-token")

    def _admit(self, request: web.Request, proven: bool, guarded: bool, flags: str) -> None:
        if proven or not (guarded or self._exposed):
            return
        why = (
            f"the request does not match {flags}"
            if guarded
            else f"a server that has a key, or that others can reach, needs {flags}"
        )
        base = self._settings.public_url or Private(repr(self._base(request)[:200]))
        log.warning("refused a call at %s: %s", base, why)
        raise Refusal(403, why)

    @property
    def _exposed(self) -> bool:
        """Whether strangers may reach the server. One with a key may well be behind a proxy."""
        settings, local = self._settings, access.is_loopback(self._board.address)
        return bool(settings.public_url or settings.api_key or not local)

    def _base(self, request: web.Request) -> str:
        """The server's URL as the carrier knows it."""
        if self._settings.public_url:
            return self._settings.public_url.rstrip("/")
        scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
        secure = scheme.startswith(("https", "wss"))
        return f"{'https' if secure else 'http'}://{request.host}"

    def _stream(self, request: web.Request, route: str) -> str:
        return f"ws{self._base(request).removeprefix('http')}/v1/{route}"

    async def _carry(
        self,
        request: web.Request,
        carrier: Twilio | Telnyx,
        announced: Tickets | None = None,
        promised: bool = False,
    ) -> web.StreamResponse:
        self._check_room(promised or self._awaits(announced))
        stream = web.WebSocketResponse(
            timeout=1.0, heartbeat=_HEARTBEAT, compress=False, max_msg_size=MAX_MESSAGE
        )
        await stream.prepare(request)
        if request.transport:
            bridge = Stream(self._board, request.transport, stream, carrier, announced)
            bridge.promised |= promised
            # A closed socket cancels its handler, while its `stop` may still be unread.
            await asyncio.shield(self._run(bridge))
        return stream

    def _audiosocket(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        settings, line = self._settings, writer.get_extra_info("socket")
        if line.family != socket.AF_UNIX:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does only its own
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED)
        strict = not (settings.public_without_key or access.is_loopback(settings.audiosocket_host))
        try:
            self._check_room(self._awaits(self._asterisk_tickets))
        except Refusal as refusal:
            log.warning("refused a call from asterisk: %s", refusal)
            writer.close()
        else:
            self._run(AudioSocket(self._board, reader, writer, self._asterisk_tickets, strict))

    def _awaits(self, tickets: Tickets | None) -> bool:
        return bool(tickets and tickets.waiting(self._settings.connect_timeout))

    def _expecting(self) -> bool:
        books = (self._twilio_calls, self._telnyx_tickets, self._asterisk_tickets)
        return bool(self._bridges) or any(map(self._awaits, books))

    def _check_room(self, promised: bool) -> None:
        self._board.check_room(promised)
        if len(self._bridges) >= self._settings.max_calls + SPARE_SOCKETS:
            raise Refusal(503, "too many phone sockets are open without a call")

    def _run(self, bridge: Bridge) -> "asyncio.Task[None]":
        task = asyncio.create_task(bridge.run())
        self._bridges[task] = bridge
        task.add_done_callback(self._bridges.pop)
        return task


def _form(body: bytes) -> list[tuple[str, str]]:
    return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)


def _metadata(request: web.Request, form: list[tuple[str, str]]) -> dict[str, str]:
    """The webhook's query string holds the custom parameters."""
    return checked({**request.query, **{_IDS[name]: text for name, text in form if name in _IDS}})
