"""One carrier's webhooks: who may send them, and the tickets that they hand out for streams."""

import base64
import hmac
import logging
import math
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from offhook.core.errors import OffhookError, Private
from offhook.core.settings import secret
from offhook.http import bodies, clients
from offhook.http.errors import Refusal
from offhook.http.routes import prefix
from offhook.media.formats import FORMATS
from offhook.signaling.phone import transfers
from offhook.signaling.phone.tickets import Tickets, checked
from offhook.signaling.proofs import same
from offhook.transports.leg import CallHost
from offhook.transports.phone.carriers import Carrier, Telnyx, Twilio, markup, tag
from offhook.transports.phone.dialled import DialledStream
from offhook.transports.phone.stream import FAILURES, Stream

log = logging.getLogger(__name__)

Form = Iterable[tuple[str, str]]

MAX_FORM = 64 * 1024
SIGNED_FOR = 300  # seconds for which a signature that holds its time is good
_IDS = {"From": "from", "To": "to", "CallSid": "call_id", "AccountSid": "account_id"}
_IDS |= {"CallUUID": "call_id"}
_VERDICTS = {"AnsweredBy": "answered_by", "Direction": "direction"}  # a parameter outranks these


class Announced(NamedTuple):
    """What a stream's ticket stands for."""

    metadata: Mapping[str, str]
    signature: str = ""
    """Of the webhook that asked for it."""
    returns_to: Stream | None = None
    """The call in progress that a failed transfer brings the caller back to."""


class Webhooks(ABC):
    carrier: type[Carrier]
    paths: tuple[str, ...] = ("voice", "transfer", "dial")
    """The webhooks that it has."""
    _flags: str  # those that hold the carrier's credentials

    def __init__(self, host: CallHost, guarded: bool) -> None:
        """`guarded`: the server has credentials of this carrier's."""
        self.tickets = Tickets[Announced]()
        self._transferring: dict[str, Stream] = {}  # by the ticket in the URL of the callbacks
        self._dialling: dict[str, DialledStream] = {}  # in the same way
        self._host = host
        self._settings = host.settings
        self._guarded = guarded

    @abstractmethod
    def admit_stream(self, request: web.Request) -> Announced | None:
        """Spend the ticket of a stream, or raise a `Refusal`. None if it needs no ticket."""

    def _connect_markup(self, url: str, metadata: Mapping[str, str]) -> str:
        """Tells the carrier to open a stream at `url`, and to end the call when that ends."""
        raise NotImplementedError

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        """Returns its signature, or raises a `Refusal`."""
        raise NotImplementedError

    async def voice(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, MAX_FORM)
        signature = self._admit_webhook(request, body)
        self._host.check_room()
        return self._connect(request, Announced(_metadata(request.query, body), signature))

    async def transfer(self, request: web.Request) -> web.Response:
        return self._on_transfer_callback(request, await bodies.read(request, MAX_FORM))

    def _on_transfer_callback(self, request: web.Request, body: bytes) -> web.Response:
        """The dialled party has answered, or the `<Dial>` is over and the carrier wants markup."""
        signature, fields = self._admit_webhook(request, body), dict(form(body))
        outcome = transfers.dial_outcome(fields)
        if stream := self._transferring.get(request.match_info["ticket"]):
            stream.settle(outcome)
        if outcome not in FAILURES:
            return _xml(markup(tag("Hangup")) if "DialCallStatus" in fields else markup())
        # If the call is no longer here, as after a restart, the caller gets a new one.
        metadata = _metadata(request.query, body) | {"transfer_failed": outcome}
        return self._connect(request, Announced(metadata, signature, stream))

    async def dial(self, request: web.Request) -> web.Response:
        return self._on_dial_callback(request, await bodies.read(request, MAX_FORM))

    def _on_dial_callback(self, request: web.Request, body: bytes) -> web.Response:
        """A call that we placed has a new status, or has been answered and needs markup."""
        signature, fields = self._admit_webhook(request, body), dict(form(body))
        stream = self._dialling.get(request.match_info["ticket"])
        if stream and "answered" in request.query and not stream.leg.end_reason:
            stream.progress("answered", fields.get("CallSid", ""), _metadata({}, body))
            return self._connect(request, Announced({}, signature, stream))
        if stream:
            stream.progress(fields.get("CallStatus", ""), fields.get("CallSid", ""))
        return _xml(markup(tag("Hangup")) if "answered" in request.query else markup())

    def new_dialled(self, to: str, caller: str) -> DialledStream:
        base = (self._settings.public_url or "").rstrip("/")
        urls = partial(self._transfer_url, base), partial(self._return_url, base)
        own = partial(self._callback_url, self._dialling, f"{base}/v1/{self.carrier.name}/dial")
        return DialledStream(self.carrier(self._settings, None), to, caller, own, *urls)

    def new_stream(
        self, request: web.Request, socket: web.WebSocketResponse, announced: Announced | None
    ) -> Stream:
        base, promised = self._base(request), bool(announced) or not self._host.draining.is_set()
        carrier = self.carrier(self._settings, announced.metadata if announced else None)
        urls = partial(self._transfer_url, base), partial(self._return_url, base)
        return Stream(socket, promised, carrier, *urls)

    def _transfer_url(self, base: str, stream: Stream) -> AbstractContextManager[str]:
        route = f"{base}/v1/{self.carrier.name}/transfer"
        return self._callback_url(self._transferring, route, stream)

    @contextmanager
    def _callback_url(self, waiting: dict[str, Any], route: str, stream: Stream) -> Iterator[str]:
        waiting[ticket := self._new_ticket()] = stream
        try:
            yield f"{route}/{ticket}"
        finally:
            del waiting[ticket]

    def _return_url(self, base: str, stream: Stream) -> str:
        return self._stream_url(base, self._issue(Announced({}, returns_to=stream)))

    def _connect(self, request: web.Request, announced: Announced) -> web.Response:
        """A carrier's retry gets the same ticket, so repeats cannot use up the tickets either."""
        ticket = self._ticket_of(announced.signature) or self._issue(announced)
        url = self._stream_url(self._base(request), ticket)
        return _xml(self._connect_markup(url, announced.metadata))

    def _issue(self, announced: Announced) -> str:
        return self.tickets.issue(self._new_ticket(), announced)

    def _ticket_of(self, signature: str) -> str | None:
        return self.tickets.find(lambda each: each.signature == signature) if signature else None

    def _new_ticket(self) -> str:
        return self._host.with_node(secrets.token_hex(16))

    def _admit(self, request: web.Request, proven: bool, why: str = "") -> None:
        if proven or not (self._guarded or self._exposed(request)):
            return
        if not self._guarded:
            why = f"a server that has a key, or that others can reach, needs {self._flags}"
        why = why or f"the request does not match {self._flags}"
        base = self._settings.public_url or Private(repr(self._base(request)[:200]))
        log.warning("refused a call at %s: %s", base, why)
        raise Refusal(403, why)

    def _exposed(self, request: web.Request) -> bool:
        """Whether a stranger may have sent it. A server with a key may well be behind a proxy."""
        local = clients.is_loopback(self._host.address) and clients.current().local
        return bool(self._settings.public_url or self._settings.api_key or not local)

    def _base(self, request: web.Request) -> str:
        """The server's URL as the carrier knows it."""
        if self._settings.public_url:
            return self._settings.public_url.rstrip("/")
        scheme = request.headers.get("Offhook-Scheme", request.scheme)  # from our own balancer
        secure = request.headers.get("X-Forwarded-Proto", scheme).startswith(("https", "wss"))
        return f"{'https' if secure else 'http'}://{request.host}{prefix(request)}"

    def _stream_url(self, base: str, ticket: str) -> str:
        return f"ws{base.removeprefix('http')}/v1/{self.carrier.name}/stream/{ticket}"


class TwilioWebhooks(Webhooks):
    """Twilio's signatures hold no time, so a copy of a webhook passes on any node, for ever.

    It gains nothing: its ticket opens a stream only with Twilio's signature of that new URL.
    """

    carrier, _flags = Twilio, "--twilio-auth-token"

    def __init__(self, host: CallHost) -> None:
        super().__init__(host, guarded=bool(secret(host.settings.twilio_auth_token)))

    def _connect_markup(self, url: str, metadata: Mapping[str, str]) -> str:
        parameters = (tag("Parameter", name=name, value=text) for name, text in metadata.items())
        return markup(tag("Connect", tag("Stream", *parameters, url=url)))

    def admit_stream(self, request: web.Request) -> Announced | None:
        announced = None
        why = "a stream needs a ticket that is good once: <Redirect> the call to /v1/twilio/voice"
        if ticket := request.match_info.get("ticket"):
            self._admit_signed(request, self._stream_url(self._base(request), ticket), ())
            announced = self.tickets.redeem(ticket)
        self._admit(request, self._guarded and announced is not None, why)
        return announced

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        url = self._base(request) + request.raw_path.removeprefix(prefix(request))
        return self._admit_signed(request, url, form(body))

    def _admit_signed(self, request: web.Request, url: str, fields: Form) -> str:
        given = request.headers.get("X-Twilio-Signature", "")
        token = secret(self._settings.twilio_auth_token)
        wanted = (twilio_signature(token, each, fields) for each in _spellings(url))
        self._admit(request, bool(token) and any(same(given, each) for each in wanted))
        return given


class TelnyxWebhooks(Webhooks):
    """A ticket alone opens a stream, so each signed webhook is good for only one."""

    carrier, _flags = Telnyx, "--telnyx-public-key or --telnyx-stream-token"

    def __init__(self, host: CallHost) -> None:
        settings = host.settings
        self._token = token = secret(settings.telnyx_stream_token)
        if token and not secret(settings.telnyx_api_key):
            raise OffhookError(
                "--telnyx-stream-token needs --telnyx-api-key: under Call Control a call outlives "
                "its stream, so without the key a caller would be left in silence"
            )
        super().__init__(host, guarded=bool(settings.telnyx_public_key or token))
        # A signature's time may be as far ahead of ours as behind.
        self._spent = Tickets[bool](capacity=math.inf, life=2 * SIGNED_FOR)

    def _connect_markup(self, url: str, metadata: Mapping[str, str]) -> str:
        codec, sample_rate = FORMATS[self._settings.telnyx_format]
        stream = tag(
            "Stream",
            url=url,
            codec=codec.upper(),
            bidirectionalMode="rtp",
            bidirectionalCodec=codec.upper(),
            bidirectionalSamplingRate=str(sample_rate),
            enableReconnect="false",  # or our hang-up would bring the stream back as a new call
        )
        return markup(tag("Connect", stream), tag("Hangup"))

    def admit_stream(self, request: web.Request) -> Announced | None:
        announced = self.tickets.redeem(request.match_info.get("ticket", ""))
        given = request.headers.get("X-Telnyx-Streaming-Auth-Token", "")
        self._admit(request, bool(announced or (self._token and same(given, self._token))))
        return announced

    def _on_transfer_callback(self, request: web.Request, body: bytes) -> web.Response:
        """Under Call Control the proof is the ticket, which only Telnyx's API was given."""
        if not (event := transfers.call_control_event(body)):
            return super()._on_transfer_callback(request, body)
        if stream := self._transferring.get(request.match_info["ticket"]):
            stream.settle(transfers.call_control_outcome(event, stream.carrier.call_id))
        return web.Response()

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        signature = self._verified(body, request.headers)
        self._admit(request, bool(signature))
        fresh = signature not in self._spent or self._ticket_of(signature) is not None
        self._admit(request, fresh, "this webhook has been answered before")
        return signature

    def _on_dial_callback(self, request: web.Request, body: bytes) -> web.Response:
        event = transfers.call_control_event(body)
        if event and (stream := self._dialling.get(request.match_info["ticket"])):
            ringing = "ringing" if event["event_type"] == "call.initiated" else ""
            id = str(event["payload"].get("call_control_id", ""))
            stream.progress(transfers.call_control_outcome(event, "") or ringing, id)
        return web.Response()

    def _verified(self, body: bytes, headers: Mapping[str, str]) -> str:
        """The webhook's signature, if it is a good one."""
        with suppress(KeyError, ValueError, InvalidSignature):
            given, stamp = headers["Telnyx-Signature-Ed25519"], headers["Telnyx-Timestamp"]
            key = base64.b64decode(self._settings.telnyx_public_key or "")
            signature = base64.b64decode(given)
            Ed25519PublicKey.from_public_bytes(key).verify(signature, f"{stamp}|".encode() + body)
            # Base64 has other spellings of the same bytes, which would hide a replay.
            usual = base64.b64encode(signature).decode() == given
            return given if usual and abs(time.time() - int(stamp)) <= SIGNED_FOR else ""
        return ""

    def _issue(self, announced: Announced) -> str:
        ticket = super()._issue(announced)
        if announced.signature:
            self._spent.issue(announced.signature, True)
        return ticket


def twilio_signature(token: str, url: str, form: Form = ()) -> str:
    signed = url + "".join(name + value for name, value in sorted(set(form)))
    digest = hmac.digest(token.encode(), signed.encode(errors="replace"), "sha1")
    return base64.b64encode(digest).decode()


def _spellings(url: str) -> Iterator[str]:
    """Twilio may sign a URL with its port or without, and a stream's with a slash at its end."""
    if parts := re.fullmatch(r"(\w+)://([^/]*?)(:\d+)?(/.*)", url):
        scheme, host, port, path = parts.groups()
        for each in ("", port or (":443" if scheme in ("https", "wss") else ":80")):
            yield f"{scheme}://{host}{each}{path}"
            if scheme in ("ws", "wss"):
                yield f"{scheme}://{host}{each}{path}/"


def form(body: bytes) -> Form:
    return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)


def _metadata(query: Mapping[str, str], body: bytes) -> dict[str, str]:
    """The webhook's query string holds the custom parameters."""
    ids = {_IDS[name]: text for name, text in form(body) if name in _IDS}
    verdicts = {_VERDICTS[name]: text for name, text in form(body) if name in _VERDICTS}
    return checked({**verdicts, **query, **ids})


def _xml(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/xml")
