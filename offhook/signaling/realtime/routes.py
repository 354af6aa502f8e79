"""The Realtime routes. They check their own credentials, since a client secret opens two."""

import hmac

from aiohttp import web

from offhook.core.call import Agent
from offhook.signaling import http, offer
from offhook.signaling.http import Refusal
from offhook.signaling.realtime.config import Config
from offhook.signaling.realtime.direction import Rules
from offhook.signaling.realtime.peer import PeerLine
from offhook.signaling.realtime.requests import MAX_EVENT, read_json
from offhook.signaling.realtime.secrets import PREFIX, SecretRequest, Secrets
from offhook.signaling.realtime.socket import SocketCall
from offhook.signaling.realtime.wire import Fault, checked, new_id
from offhook.signaling.switchboard import Switchboard

PATH = "/v1/realtime"
CALLS = f"{PATH}/calls"
_KEY_PROTOCOL = "openai-insecure-api-key."


class RealtimeRoutes:
    def __init__(self, board: Switchboard, agent: Agent, default_agent: bool) -> None:
        self._board = board
        self._agent = agent
        self._rules = Rules(board, default_agent)
        self._secrets = Secrets()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(PATH, self._socket, allow_head=False),
            web.post(CALLS, self._call),
            web.post(f"{CALLS}/{{id}}/hangup", self._hang_up),
            web.post(f"{PATH}/client_secrets", self._secret),
        ]

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        plan = await self._rules.agree(self._admit(request), self._agent)
        return await SocketCall(self._board, self._rules, plan).serve(request, request.query)

    async def _call(self, request: web.Request) -> web.Response:
        config = self._admit(request)
        if request.content_type == "application/sdp":
            sdp = await http.body(request, offer.MAX_BYTES)
        elif request.content_type == "multipart/form-data":
            parts = await _parts(request)
            sdp = parts.get("sdp", b"")
            config = config.updated(read_json(parts.get("session", b"{}"), "the session"))
        else:
            raise Refusal(415, "send application/sdp, or a form with `sdp` and `session`")
        plan = await self._rules.agree(config, self._agent)
        line = PeerLine(self._board, offer.read(sdp, self._board.address), self._rules, plan)
        answer = await line.answer(request.query)
        location = {"Location": f"{CALLS}/{line.session.call.id}"}
        return web.Response(
            status=201, body=answer.encode(), content_type="application/sdp", headers=location
        )

    async def _hang_up(self, request: web.Request) -> web.Response:
        self._check_key(request)
        self._board.find(request.match_info["id"]).end("api")
        return web.Response()

    async def _secret(self, request: web.Request) -> web.Response:
        self._check_key(request)
        self._board.check_open()
        body = read_json(await http.body(request, MAX_EVENT) or b"{}", "the body")
        asked = checked(SecretRequest, body)
        config = Config().updated(asked.session)
        await self._rules.agree(config, self._agent)
        value, expires_at = self._secrets.issue(config, asked.expires_after.seconds)
        session = config.shown(new_id("sess"))
        return web.json_response({"value": value, "expires_at": expires_at, "session": session})

    def _admit(self, request: web.Request) -> Config:
        """The configuration that a new session starts with."""
        if (config := self._secrets.redeem(_credential(request))) is None:
            self._check_key(request)
            config = Config()
        self._board.check_room()
        for name in ("call_id", "intent"):
            if name in request.query:
                raise Fault("unknown_parameter", "this server does not support it", name)
        beta = "realtime" in request.headers.get("OpenAI-Beta", "")
        if beta or "openai-beta.realtime-v1" in _protocols(request):
            raise Refusal(400, "this server speaks the GA Realtime protocol, not the beta")
        return config.updated({"model": request.query.get("model") or config.model}, "")

    def _check_key(self, request: web.Request) -> None:
        settings, given = self._board.settings, _credential(request)
        key = settings.api_key.get_secret_value() if settings.api_key else None
        if key and hmac.compare_digest(given.encode(errors="replace"), key.encode()):
            return
        if given.startswith(PREFIX):
            raise Refusal(401, "the client secret is unknown, has expired, or cannot do this")
        if key:
            raise Refusal(401, "this server needs its key, as `Authorization: Bearer KEY`")
        # CORS stops neither a WebSocket nor a form, and any site's page can reach localhost.
        origin = request.headers.get("Origin", "").lower()
        own = origin.partition("://")[2] == request.host.lower()
        if origin and not own and origin not in http.origins(settings.allow_origins):
            raise Refusal(403, "a page from another site needs a client secret or --allow-origins")


def _protocols(request: web.Request) -> list[str]:
    offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ()))
    return [name.strip() for name in offered.split(",")]


def _credential(request: web.Request) -> str:
    """A browser cannot set a header on a WebSocket, so it offers the key as a subprotocol."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return given.strip()
    offered = (name for name in _protocols(request) if name.startswith(_KEY_PROTOCOL))
    return next(offered, "").removeprefix(_KEY_PROTOCOL)


async def _parts(request: web.Request) -> dict[str, bytes]:
    try:
        form = await request.clone(client_max_size=MAX_EVENT).post()
    except ValueError as error:
        raise Refusal(400, f"the form cannot be read: {error}") from None
    parts = {}
    for name, value in form.items():
        if isinstance(value, web.FileField):
            with value.file as file:
                parts[name] = file.read()
        else:
            parts[name] = value.encode() if isinstance(value, str) else bytes(value)
    if unknown := parts.keys() - {"sdp", "session"}:
        raise Fault("unknown_parameter", "this server does not support it", min(unknown)[:100])
    if len(parts.get("sdp", b"")) > offer.MAX_BYTES:
        raise Refusal(413, f"the offer may have at most {offer.MAX_BYTES:,} bytes")
    return parts
