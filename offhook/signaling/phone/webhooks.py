"""One carrier's webhooks: who may send them, and the tickets that they hand out for streams."""

import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl

from aiohttp import web

from offhook.core.errors import OffhookError, Private
from offhook.core.settings import secret
from offhook.http import bodies, clients
from offhook.http.errors import Refusal
from offhook.http.routes import prefix
from offhook.signaling.phone import transfers
from offhook.signaling.phone.tickets import Tickets, checked
from offhook.transports.leg import CallHost
from offhook.transports.phone import carriers
from offhook.transports.phone.carriers import Form, Telnyx, Twilio
from offhook.transports.phone.stream import FAILURES, Callbacks, Stream

log = logging.getLogger(__name__)

MAX_FORM = 64 * 1024
_IDS = {"From": "from", "To": "to", "CallSid": "call_id", "AccountSid": "account_id"}


@dataclass(frozen=True)
class Announced:
    """What a stream's ticket stands for."""

    metadata: Mapping[str, str]
    signature: str = ""
    """Of the webhook that asked for it."""
    returns_to: Stream | None = None
    """The call in progress that a failed transfer brings the caller back to."""


class Webhooks(ABC):
    name: str
    _flags: str  # those that hold the carrier's credentials

    def __init__(self, host: CallHost, guarded: bool) -> None:
        """`guarded`: the server has credentials of this carrier's."""
        self.tickets = Tickets[Announced]()
        self.transferring: dict[str, Stream] = {}
        """By the ticket in the URL of each transfer's callbacks."""
        self._host = host
        self._settings = host.settings
        self._guarded = guarded

    @abstractmethod
    def admit_stream(self, request: web.Request) -> Announced | None:
        """Spend the ticket of a stream, or raise a `Refusal`. None if it needs no ticket."""

    @abstractmethod
    def carrier(self, announced: Announced | None) -> Twilio | Telnyx: ...

    @abstractmethod
    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        """Returns its signature, or raises a `Refusal`."""

    async def voice(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, MAX_FORM)
        signature = self._admit_webhook(request, body)
        self._host.check_room()
        return self._connect(request, Announced(_metadata(request, body), signature))

    async def transfer(self, request: web.Request) -> web.Response:
        return self._on_transfer_callback(request, await bodies.read(request, MAX_FORM))

    def _on_transfer_callback(self, request: web.Request, body: bytes) -> web.Response:
        """The dialled party has answered, or the `<Dial>` is over and the carrier wants markup."""
        signature, fields = self._admit_webhook(request, body), dict(form(body))
        outcome = transfers.dial_outcome(fields)
        if stream := self.transferring.get(request.match_info["ticket"]):
            stream.settle(outcome)
        if outcome not in FAILURES:
            return _markup(carriers.HANG_UP if "DialCallStatus" in fields else carriers.NOTHING)
        # If the call is no longer here, as after a restart, the caller gets a new one.
        metadata = _metadata(request, body) | {"transfer_failed": outcome}
        return self._connect(request, Announced(metadata, signature, stream))

    def callbacks(self, request: web.Request) -> Callbacks:
        """For the call of this stream."""
        return _Callbacks(self, self._base(request))

    def _connect(self, request: web.Request, announced: Announced) -> web.Response:
        """A carrier's retry gets the same ticket, so repeats cannot use up the tickets either."""
        ticket = self._ticket_of(announced.signature) or self.tickets.issue(
            self.new_ticket(), announced
        )
        url = self.stream_url(self._base(request), ticket)
        return _markup(self.carrier(announced).answer(url))

    def _ticket_of(self, signature: str) -> str | None:
        return self.tickets.find(lambda each: each.signature == signature) if signature else None

    def new_ticket(self) -> str:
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

    def stream_url(self, base: str, ticket: str) -> str:
        return f"ws{base.removeprefix('http')}/v1/{self.name}/stream/{ticket}"


@dataclass(frozen=True)
class _Callbacks:
    webhooks: Webhooks
    base: str

    @contextmanager
    def transfer_url(self, stream: Stream) -> Iterator[str]:
        ticket = self.webhooks.new_ticket()
        self.webhooks.transferring[ticket] = stream
        try:
            yield f"{self.base}/v1/{self.webhooks.name}/transfer/{ticket}"
        finally:
            del self.webhooks.transferring[ticket]

    def stream_url(self, stream: Stream) -> str:
        webhooks = self.webhooks
        ticket = webhooks.tickets.issue(webhooks.new_ticket(), Announced({}, returns_to=stream))
        return webhooks.stream_url(self.base, ticket)


class TwilioWebhooks(Webhooks):
    """Twilio's signatures hold no time, so a copy of a webhook passes on any node, for ever.

    It gains nothing: its ticket opens a stream only with Twilio's signature of that new URL.
    """

    name, _flags = "twilio", "--twilio-auth-token"

    def __init__(self, host: CallHost) -> None:
        super().__init__(host, guarded=bool(secret(host.settings.twilio_auth_token)))

    def carrier(self, announced: Announced | None) -> Twilio:
        return Twilio(self._settings, announced.metadata if announced else {})

    def admit_stream(self, request: web.Request) -> Announced | None:
        announced = None
        why = "a stream needs a ticket that is good once: <Redirect> the call to /v1/twilio/voice"
        if ticket := request.match_info.get("ticket"):
            url = self.stream_url(self._base(request), ticket)
            self._admit(request, self.carrier(None).signed(url, (), request.headers))
            announced = self.tickets.redeem(ticket)
        self._admit(request, self._guarded and announced is not None, why)
        return announced

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        url = self._base(request) + request.raw_path.removeprefix(prefix(request))
        self._admit(request, self.carrier(None).signed(url, form(body), request.headers))
        return request.headers.get(Twilio.SIGNATURE, "")


class TelnyxWebhooks(Webhooks):
    """A ticket alone opens a stream, so each signed webhook is good for only one."""

    name, _flags = "telnyx", "--telnyx-public-key or --telnyx-stream-token"

    def __init__(self, host: CallHost) -> None:
        settings = host.settings
        token = secret(settings.telnyx_stream_token)
        if token and not secret(settings.telnyx_api_key):
            raise OffhookError(
                "--telnyx-stream-token needs --telnyx-api-key: under Call Control a call outlives "
                "its stream, so without the key a caller would be left in silence"
            )
        super().__init__(host, guarded=bool(settings.telnyx_public_key or token))
        self._spent: dict[str, float] = {}  # signatures, oldest first, and when to forget each

    def carrier(self, announced: Announced | None) -> Telnyx:
        return Telnyx(self._settings, announced.metadata if announced else None)

    def admit_stream(self, request: web.Request) -> Announced | None:
        announced = self.tickets.redeem(request.match_info.get("ticket", ""))
        self._admit(request, announced is not None or self.carrier(None).has_token(request.headers))
        return announced

    def _on_transfer_callback(self, request: web.Request, body: bytes) -> web.Response:
        """Under Call Control the proof is the ticket, which only Telnyx's API was given."""
        if not (event := transfers.call_control_event(body)):
            return super()._on_transfer_callback(request, body)
        if stream := self.transferring.get(request.match_info["ticket"]):
            stream.settle(transfers.call_control_outcome(event, stream.call_id))
        return web.Response()

    def _admit_webhook(self, request: web.Request, body: bytes) -> str:
        signed = self.carrier(None).signed(body, request.headers)
        self._admit(request, signed)
        if not signed:
            return ""
        signature, now = request.headers[Telnyx.SIGNATURE], time.monotonic()
        while self._spent and self._spent[oldest := next(iter(self._spent))] < now:
            del self._spent[oldest]
        fresh = signature not in self._spent or self._ticket_of(signature) is not None
        self._admit(request, fresh, "this webhook has been answered before")
        return signature

    def _connect(self, request: web.Request, announced: Announced) -> web.Response:
        response = super()._connect(request, announced)
        if announced.signature:  # whose time may be as far ahead of ours as behind
            self._spent.setdefault(announced.signature, time.monotonic() + 2 * Telnyx.SIGNED_FOR)
        return response


def form(body: bytes) -> Form:
    return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)


def _metadata(request: web.Request, body: bytes) -> dict[str, str]:
    """The webhook's query string holds the custom parameters."""
    ids = {_IDS[name]: text for name, text in form(body) if name in _IDS}
    return checked({**request.query, **ids})


def _markup(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/xml")
