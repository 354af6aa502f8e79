"""How Plivo, Vonage and Exotel announce a call, and prove that it is theirs."""

import base64
import hashlib
import hmac
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

import jwt
from aiohttp import web

from offhook.core.settings import secret
from offhook.core.validation import read_object
from offhook.http import bodies
from offhook.http.errors import Refusal
from offhook.http.routes import prefix
from offhook.signaling.phone.tickets import Tickets, checked
from offhook.signaling.phone.webhooks import (
    MAX_FORM,
    SIGNED_FOR,
    Announced,
    Form,
    Webhooks,
    form,
)
from offhook.signaling.proofs import same
from offhook.transports.leg import CallHost
from offhook.transports.phone.carriers import markup, tag, texts
from offhook.transports.phone.more_carriers import VONAGE_AUDIO, Exotel, Plivo, Vonage


class PlivoWebhooks(Webhooks):
    """As with Twilio, a copy of a webhook gains nothing, since the stream is signed too."""

    carrier, _flags, paths = Plivo, "--plivo-auth-token", ("voice",)

    def __init__(self, host: CallHost) -> None:
        self._token = secret(host.settings.plivo_auth_token)
        super().__init__(host, guarded=bool(self._token))

    def _connect_markup(self, url: str, metadata: Mapping[str, str]) -> str:
        audio = "audio/x-mulaw;rate=8000"
        stream = tag("Stream", bidirectional="true", keepCallAlive="true", contentType=audio)
        stream.text = url
        return markup(stream, tag("Hangup"))

    def admit_stream(self, request: web.Request) -> Announced | None:
        ticket = request.match_info.get("ticket", "")
        rest = self._stream_url(self._base(request), ticket).partition(":")[2]
        self._admit_signed(
            request, [f"{scheme}:{rest}" for scheme in ("wss", "ws", "https", "http")], ()
        )
        announced = self.tickets.redeem(ticket)
        self._admit(request, self._guarded and announced is not None, "a stream needs a new ticket")
        return announced

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        url = self._base(request) + request.raw_path.removeprefix(prefix(request))
        return self._admit_signed(request, [url], form(body))

    def _admit_signed(self, request: web.Request, urls: list[str], fields: Form) -> str:
        given = request.headers.get("X-Plivo-Signature-V3", "")
        nonce = request.headers.get("X-Plivo-Signature-V3-Nonce", "")
        wanted = [plivo_signature(self._token, url, nonce, fields) for url in urls]
        matched = [one for one in wanted for each in given.split(",") if same(each.strip(), one)]
        self._admit(request, bool(self._token and matched))
        return matched[0] if matched else ""


class VonageWebhooks(Webhooks):
    """A ticket alone opens a stream, so each signed webhook is good for only one."""

    carrier, _flags, paths = Vonage, "--vonage-signature-secret", ("voice",)

    def __init__(self, host: CallHost) -> None:
        self._secret = secret(host.settings.vonage_signature_secret)
        super().__init__(host, guarded=bool(self._secret))
        self._spent = Tickets[bool](capacity=math.inf, life=2 * SIGNED_FOR)

    async def voice(self, request: web.Request) -> web.Response:
        signature = self._admit_webhook(request, body := await bodies.read(request, MAX_FORM))
        self._host.check_room()
        try:
            call = read_object(body, "the body", lenient=True)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
        own = texts({"from": call.get("from"), "to": call.get("to"), "call_id": call.get("uuid")})
        if not (ticket := self._ticket_of(signature)):
            ticket = self._issue(Announced(checked({**request.query, **own}), signature))
            if signature:
                self._spent.issue(signature, True)
        url = self._stream_url(self._base(request), ticket)
        endpoint = {"type": "websocket", "uri": url, "content-type": VONAGE_AUDIO}
        return web.json_response([{"action": "connect", "endpoint": [endpoint]}])

    def admit_stream(self, request: web.Request) -> Announced | None:
        announced = self.tickets.redeem(request.match_info.get("ticket", ""))
        self._admit(request, announced is not None, "a stream needs a new ticket")
        return announced

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        token, id = request.headers.get("Authorization", "").rpartition(" ")[2], ""
        with suppress(jwt.PyJWTError, KeyError, UnicodeError):
            claims = (
                jwt.decode(token, self._secret, ["HS256"], leeway=SIGNED_FOR)
                if self._secret
                else {}
            )
            digest = hashlib.sha256(body).hexdigest()
            if (
                claims.get("payload_hash", digest) == digest
                and time.time() < claims["iat"] + SIGNED_FOR
            ):
                id = claims["jti"]
        self._admit(request, bool(id))
        fresh = id not in self._spent or self._ticket_of(id) is not None
        self._admit(request, fresh, "this webhook has been answered before")
        return id


class ExotelWebhooks(Webhooks):
    """It has none: its Voicebot applet opens the stream, with a password from its URL."""

    carrier, _flags, paths = Exotel, "--exotel-stream-token", ()

    def __init__(self, host: CallHost) -> None:
        self._token = secret(host.settings.exotel_stream_token)
        super().__init__(host, guarded=bool(self._token))

    def admit_stream(self, request: web.Request) -> None:
        given = ""
        with suppress(ValueError):
            given = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        self._admit(request, bool(self._token) and same(given.partition(":")[2], self._token))


ALL = PlivoWebhooks, VonageWebhooks, ExotelWebhooks


def plivo_signature(token: str, url: str, nonce: str, fields: Form = ()) -> str:
    path, _, query = url.partition("?")
    query = "&".join(map("=".join, sorted(parse_qsl(query, keep_blank_values=True))))
    posted = "".join(map("".join, sorted(fields)))
    signed = path + "?" * bool(query or posted) + query + "." * bool(query and posted) + posted
    digest = hmac.digest(token.encode(), f"{signed}.{nonce}".encode(errors="replace"), "sha256")
    return base64.b64encode(digest).decode()
