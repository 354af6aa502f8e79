"""The Realtime routes."""

from functools import partial
from typing import Literal

from aiohttp import BodyPartReader, web
from pydantic import Field

from offhook.core.call import Agent
from offhook.http import access, bodies
from offhook.http.errors import Refusal
from offhook.http.routes import Allow, allow
from offhook.http.tokens import MAX_CALLS, TokenIssuer
from offhook.signaling import offer, webrtc
from offhook.speech_api.voices import VoiceCatalog
from offhook.transports.leg import CallHost, Leg
from offhook.transports.realtime.config import SAMPLE_RATE, Config
from offhook.transports.realtime.peer import RealtimePeer
from offhook.transports.realtime.requests import MAX_EVENT, read_bounded
from offhook.transports.realtime.rules import Rules
from offhook.transports.realtime.socket import RealtimeSocket
from offhook.transports.realtime.wire import Fault, Json, Strict, checked, new_id

PATH = "/v1/realtime"
CALLS = f"{PATH}/calls"
_PARTS = {"sdp": offer.MAX_BYTES, "session": MAX_EVENT}  # of a form, and their most bytes


class _Expiry(Strict):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class _SecretRequest(Strict):
    expires_after: _Expiry = _Expiry()
    session: Json = Field(default_factory=dict)
    calls: int = Field(default=1, ge=1, le=MAX_CALLS)


class RealtimeRoutes:
    def __init__(
        self, host: CallHost, tokens: TokenIssuer, agent: Agent, default_agent: bool
    ) -> None:
        self._host = host
        self.agent = agent
        resolve_voice = VoiceCatalog(host.engines, host.settings).resolve
        self._rules = Rules(host.settings, host.engines, resolve_voice, default_agent)
        self._tokens = tokens

    def routes(self) -> list[web.RouteDef]:
        new_call = Allow.CLIENT_SECRET | Allow.NEW_CALL
        hang_up = partial(webrtc.hang_up, self._host, 200)
        return [
            web.get(PATH, allow(new_call, self._socket), allow_head=False),
            web.post(CALLS, allow(new_call | Allow.ANY_SITE, self._call)),
            web.post(f"{CALLS}/{{id}}/hangup", allow(Allow.CLIENT_SECRET | Allow.HANG_UP, hang_up)),
            web.post(f"{PATH}/client_secrets", self._secret),
        ]

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        rules, config = await self._admit(request)
        transport = RealtimeSocket(rules, await rules.agree(config, self.agent), request)
        await Leg(self._host, transport).open(access.metadata(request), SAMPLE_RATE)
        return await transport.serve()

    async def _call(self, request: web.Request) -> web.Response:
        rules, config = await self._admit(request)
        if request.content_type == "application/sdp":
            sdp = await bodies.read(request, offer.MAX_BYTES)
        elif request.content_type == "multipart/form-data":
            parts = await _parts(request)
            sdp = parts.get("sdp", b"")
            config = config.updated(read_bounded(parts.get("session", b"{}"), "the session"))
        else:
            raise Refusal(415, "send application/sdp, or a form with `sdp` and `session`")
        plan = await rules.agree(config, self.agent)
        return await webrtc.answer(self._host, request, sdp, partial(RealtimePeer, rules, plan))

    async def _secret(self, request: web.Request) -> web.Response:
        self._host.check_open()
        body = read_bounded(await bodies.read(request, MAX_EVENT) or b"{}", "the body")
        asked = checked(_SecretRequest, body)
        config = Config().updated(asked.session)
        await self._rules.for_operator().agree(config, self.agent)
        value, expires_at = self._tokens.issue(
            asked.expires_after.seconds, dict(request.query), asked.session, asked.calls
        )
        made = {"value": value, "expires_at": expires_at, "session": config.shown(new_id("sess"))}
        return web.json_response(made, headers=bodies.NO_STORE)

    async def _admit(self, request: web.Request) -> tuple[Rules, Config]:
        """What a new session's client may ask for, and the configuration that it starts with."""
        self._host.check_room()
        for name in ("call_id", "intent"):
            if name in request.query:
                raise Fault("unknown_parameter", "this server does not support it", name)
        beta = "realtime" in request.headers.get("OpenAI-Beta", "")
        if beta or "openai-beta.realtime-v1" in access.protocols(request):
            raise Refusal(400, "this server speaks the GA Realtime protocol, not the beta")
        config = Config().updated(request[access.GRANT].session if access.GRANT in request else {})
        rules = await self._rules.for_holder(config, self.agent)
        return rules, config.updated({"model": request.query.get("model") or config.model}, "")


async def _parts(request: web.Request) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}
    async with bodies.receiving():
        async for part in await request.multipart():
            if not isinstance(part, BodyPartReader) or part.name in parts:
                raise Refusal(400, "the form takes one `sdp` and one `session`")
            if (name := part.name or "") not in _PARTS:
                raise Fault("unknown_parameter", "this server does not support it", name[:100])
            data = bytearray()
            while chunk := await part.read_chunk():
                data += chunk
                if len(data) > _PARTS[name]:
                    raise Refusal(413, f"{name} may have at most {_PARTS[name]:,} bytes", name)
            parts[name] = bytes(data)
    return parts
