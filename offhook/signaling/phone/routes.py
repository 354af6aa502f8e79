"""The ways in for phone calls, and who may use them."""

import asyncio
import ipaddress
import logging
import socket
from urllib.parse import parse_qsl

from aiohttp import web

from offhook.signaling import http
from offhook.signaling.http import Refusal
from offhook.signaling.phone.audiosocket import AudioSocket
from offhook.signaling.phone.bridge import Bridge
from offhook.signaling.phone.carriers import Telnyx, Twilio, secret
from offhook.signaling.phone.stream import MAX_MESSAGE, Stream
from offhook.signaling.phone.tickets import Tickets, checked
from offhook.signaling.switchboard import Switchboard

log = logging.getLogger(__name__)

OWN_CREDENTIALS = ("/v1/twilio/", "/v1/telnyx/")
"""The routes that carriers use, which cannot send the server's key."""
SPARE_SOCKETS = 256  # beyond --max-calls, for those that have yet to start a call or to close
_MAX_FORM = 64 * 1024
_HEARTBEAT = 15.0  # seconds without a message, after which a stream is pinged
_IDS = {"From": "from", "To": "to", "CallSid": "call_id", "AccountSid": "account_id"}


class Phones:
    def __init__(self, board: Switchboard) -> None:
        self.audiosocket_port: int | None = None
        self._board = board
        self._settings = board.settings
        self._telnyx_tickets = Tickets()
        self._asterisk_tickets = Tickets()
        self._bridges: dict[asyncio.Task[None], Bridge] = {}
        self._listener: asyncio.Server | None = None

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/twilio/voice", self._twilio_voice),
            web.get("/v1/twilio/stream", self._twilio_stream),
            web.post("/v1/telnyx/voice", self._telnyx_voice),
            web.get("/v1/telnyx/stream", self._telnyx_stream),
            web.get("/v1/telnyx/stream/{ticket}", self._telnyx_stream),
            web.post("/v1/asterisk/calls", self._announce),
        ]

    async def listen(self, listener: socket.socket) -> None:
        """Take AudioSocket calls."""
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
        markup = twilio.answer(self._stream(request, "twilio/stream"), _metadata(request, form))
        return web.Response(text=markup, content_type="text/xml")

    async def _twilio_stream(self, request: web.Request) -> web.StreamResponse:
        twilio, url = Twilio(self._settings), self._stream(request, "twilio/stream")
        self._admit_twilio(request, twilio.signed(url, (), request.headers))
        return await self._carry(request, twilio)

    async def _telnyx_voice(self, request: web.Request) -> web.Response:
        telnyx, body = Telnyx(self._settings), await http.body(request, _MAX_FORM)
        self._admit_telnyx(request, telnyx.signed(body, request.headers))
        self._board.check_room()
        ticket = self._telnyx_tickets.issue(_metadata(request, _form(body)))
        markup = telnyx.answer(self._stream(request, f"telnyx/stream/{ticket}"))
        return web.Response(text=markup, content_type="text/xml")

    async def _telnyx_stream(self, request: web.Request) -> web.StreamResponse:
        ticket = self._telnyx_tickets.redeem(request.match_info.get("ticket", ""))
        telnyx = Telnyx(self._settings, ticket)
        self._admit_telnyx(request, ticket is not None or telnyx.has_token(request.headers))
        return await self._carry(request, telnyx)

    async def _announce(self, request: web.Request) -> web.Response:
        """AudioSocket carries only a UUID, so a dialplan trades the call's details for one."""
        self._board.check_room()
        form = _form(await http.body(request, _MAX_FORM))
        ticket = self._asterisk_tickets.issue(checked({**request.query, **dict(form)}))
        return web.Response(text=ticket)

    def _admit_twilio(self, request: web.Request, proven: bool) -> None:
        guarded = bool(secret(self._settings.twilio_auth_token))
        self._admit(request, proven, guarded, "--twilio-auth-token")

    def _admit_telnyx(self, request: web.Request, proven: bool) -> None:
        guarded = bool(self._settings.telnyx_public_key or self._settings.telnyx_stream_token)
        self._admit(request, proven, guarded, "--telnyx-public-key or --telnyx-stream-token")

    def _admit(self, request: web.Request, proven: bool, guarded: bool, flags: str) -> None:
        if proven or not (guarded or self._exposed(request)):
            return
        why = (
            f"the request does not match {flags}"
            if guarded
            else f"a server that others can reach needs {flags}"
        )
        log.warning("refused a call at %r: %s", self._base(request)[:200], why)
        raise Refusal(403, why)

    def _exposed(self, request: web.Request) -> bool:
        """Whether strangers may reach the server. Behind a proxy, a key says that it is no toy."""
        settings = self._settings
        proxied = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
        local = ipaddress.ip_address(self._board.address).is_loopback
        return bool(settings.public_url or not local or (proxied and settings.api_key))

    def _base(self, request: web.Request) -> str:
        """The server's URL as the carrier knows it."""
        if self._settings.public_url:
            return self._settings.public_url.rstrip("/")
        secure = request.headers.get("X-Forwarded-Proto", "").startswith(("https", "wss"))
        return f"{'https' if secure else 'http'}://{request.host}"

    def _stream(self, request: web.Request, route: str) -> str:
        return f"ws{self._base(request).removeprefix('http')}/v1/{route}"

    async def _carry(self, request: web.Request, carrier: Twilio | Telnyx) -> web.StreamResponse:
        self._check_room()
        stream = web.WebSocketResponse(
            timeout=1.0, heartbeat=_HEARTBEAT, compress=False, max_msg_size=MAX_MESSAGE
        )
        await stream.prepare(request)
        if request.transport:
            # A closed socket cancels its handler, while its `stop` may still be unread.
            await asyncio.shield(self._run(Stream(self._board, request.transport, stream, carrier)))
        return stream

    def _audiosocket(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio does this only for sockets that it made itself.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self._check_room()
        except Refusal as refusal:
            log.warning("refused a call from asterisk: %s", refusal)
            writer.close()
        else:
            self._run(AudioSocket(self._board, reader, writer, self._asterisk_tickets))

    def _check_room(self) -> None:
        self._board.check_room()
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
