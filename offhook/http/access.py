"""Who may do what. Each route declares its rule, as `routes.py` describes."""

import hmac
import re
from collections.abc import Mapping
from contextlib import ExitStack
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, flag, secret
from offhook.http import clients
from offhook.http.clients import Client, is_loopback
from offhook.http.errors import Refusal
from offhook.http.quotas import Quotas
from offhook.http.routes import CARRIERS, Allow, allowed
from offhook.http.spent_tokens import USED, SpentTokens
from offhook.http.tokens import SECRET_PREFIX, Grant, TokenIssuer

GRANT = web.RequestKey("grant", Grant)
"""The token that let a request in, if one did."""

_STREAM_TOKEN = "X-Telnyx-Streaming-Auth-Token"
_KEY_PROTOCOL = "openai-insecure-api-key."
_STRONG_KEY = 32  # characters
_LONGER_KEY = f"use {_STRONG_KEY} or more random characters, as from `openssl rand -hex 32`"
_NOT_LOCAL = "this request came from another machine, or through a proxy or tunnel"
_KEY_OR_FLAG = "set --api-key, or pass --public-without-key"


class Access:
    def __init__(
        self, settings: Settings, callers: Mapping[str, Client], tokens: TokenIssuer, mounted: bool
    ) -> None:
        """`callers` started the calls in progress."""
        self._key = secret(settings.api_key)
        self._weak = 0 < len(self._key) < _STRONG_KEY
        self._weak_stream = 0 < len(secret(settings.telnyx_stream_token)) < _STRONG_KEY
        self._mounted = mounted
        self._public = settings.public_without_key
        self._carriers = CARRIERS if self._key else _guarded_carriers(settings)
        self._tokens = tokens
        self._callers = callers
        self._spent = SpentTokens(settings)
        self._quotas = Quotas(settings.calls_per_address, callers)
        self._origins = _listed(settings, "allow_origins", r"[\w+.-]+://", "https://a.example")
        self._sites = _listed(settings, "allow_hosts", "", "a.example")
        if settings.public_url:
            self._sites.add(urlsplit(settings.public_url).netloc.lower())
        sites = (*self._sites, settings.host, "localhost")
        self._names = set(map(clients.without_port, sites)) - {""}

    def install(self, app: web.Application) -> None:
        """Call it once the app has its routes."""
        app.middlewares.append(self._guard)
        app.on_response_prepare.append(self._share)
        shared = (each for each in app.router.routes() if Allow.ANY_SITE in allowed(each.handler))
        self._for_any_site = [each.resource for each in shared if each.resource]

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS" and self._shared(request):
            return web.Response(status=204)
        rule, client = allowed(request.match_info.handler), clients.current()
        if self._weak_stream and _STREAM_TOKEN in request.headers and not client.local:
            why = "--telnyx-stream-token is too short for requests from other machines"
            raise Refusal(403, f"{why}: {_LONGER_KEY}")
        if rule & self._carriers:
            if request.method == "GET":  # a stream, of which a carrier's few addresses hold many
                client.address = None
            return await handler(request)
        if Allow.ANYONE in rule:
            if not self._key:
                self._check_host(request)
                if self._mounted:  # it may be on a public address, where `serve` would not start
                    self._check_local(client)
            return await handler(request)
        grant = self._authorize(request, rule, client)
        with ExitStack() as held:
            if grant and Allow.NEW_CALL in rule:
                held.enter_context(self._spent.spending(grant, client))
            if rule & (Allow.NEW_CALL | Allow.SPEECH):
                held.enter_context(self._quotas.slot(client, is_call=Allow.NEW_CALL in rule))
            return await handler(request)

    def _authorize(self, request: web.Request, rule: Allow, client: Client) -> Grant | None:
        """Refuse the request, or return the token that lets it in, if it is not the key."""
        given = _credential(request)
        if self._weak and not client.local:
            raise Refusal(403, f"{_NOT_LOCAL}, and --api-key is too short for that: {_LONGER_KEY}")
        # A proxy that names no client stands for many, and one of them must not lock out the rest.
        guessing = bool(self._key and given and (client.address or self._weak))
        if guessing:
            self._quotas.check_guesses(client.address)
        if self._key and _same(given, self._key):
            client.address, client.stranger = None, False
            return None
        grant = self._tokens.read(given)
        kind = Allow.CLIENT_SECRET if given.startswith(SECRET_PREFIX) else Allow.TOKEN
        if grant and kind in rule and request.method != "HEAD":
            request[GRANT], client.token = grant, grant.id
            self._check_token(request, rule, grant)
            return grant
        if self._key:
            if guessing and not grant:
                self._quotas.guessed(client.address, given)
            wanted = "the key"
            if rule & (Allow.TOKEN | Allow.CLIENT_SECRET):
                wanted += " or a token" if Allow.TOKEN in rule else " or a client secret"
            raise Refusal(401, f"this needs {wanted}, as `Authorization: Bearer ...`")
        self._check_host(request)
        self._check_local(client)
        self._check_origin(request)
        if grant:
            raise Refusal(401, "the token or client secret is not for this route")
        if Allow.NEW_CALL in rule and kind is Allow.CLIENT_SECRET:  # its session would be lost
            raise Refusal(401, "the client secret was not made by this server for this route")
        return None

    def _check_token(self, request: web.Request, rule: Allow, grant: Grant) -> None:
        if rule & (Allow.HANG_UP | Allow.RESUME):  # a call may outlast its token
            caller = self._callers.get(request.match_info["id"])
            if caller and caller.token != grant.id:
                act = "hang up" if Allow.HANG_UP in rule else "resume"
                raise Refusal(403, f"a token can {act} only a call that it started")
            return
        grant.check_time()
        # Our balancer names the token here if no node, on any machine, has started a call with it.
        unused = request.headers.get("Offhook-Unused-Token", grant.id).lower() == grant.id
        if Allow.NEW_CALL in rule and grant.calls == 1 and not unused:
            raise Refusal(401, USED)

    def _check_local(self, client: Client) -> None:
        if not (client.local or self._public):
            raise Refusal(403, f"{_NOT_LOCAL}, and the server has no key: {_KEY_OR_FLAG}")

    def _check_host(self, request: web.Request) -> None:
        """A site can point its own name at this machine, and its pages are then no strangers."""
        name = clients.host_name(request)
        if not (name in self._names or name.endswith(".localhost") or clients.parse(name)):
            why = f"this server has no key, so it does not answer to the name {name[:100]!r}"
            raise Refusal(403, f"{why}: {_KEY_OR_FLAG} with --allow-hosts")

    def _check_origin(self, request: web.Request) -> None:
        """CORS stops neither a WebSocket nor a form, and any site's page can reach localhost."""
        origin = request.headers.get("Origin")
        if origin is None or (origin := origin.lower()) in self._origins:
            return
        if origin.partition("://")[2] not in {request.host.lower(), *self._sites}:
            why = f"this server has no --api-key, so a page at {origin[:100]!r} needs"
            raise Refusal(403, f"{why} --allow-origins")

    def _shared(self, request: web.Request) -> bool:
        if (origin := request.headers.get("Origin")) is None:
            return False
        paths = (each.canonical for each in self._for_any_site)  # a preflight matches no route
        return origin in self._origins or request.path in paths

    async def _share(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._shared(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type, *"
            response.headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
            response.headers["Access-Control-Expose-Headers"] = "*"
            response.headers.add("Vary", "Origin")


def metadata(request: web.Request) -> Mapping[str, str]:
    """A new call's. Whoever holds only a token has no say in it."""
    return request[GRANT].metadata if GRANT in request else request.query


def check_exposure(settings: Settings) -> None:
    """Refuse to let strangers in by accident."""
    key = secret(settings.api_key)
    hosts = {"host": settings.host}
    if settings.audiosocket_port is not None:
        hosts["audiosocket_host"] = settings.audiosocket_host
    public = [f"{flag(name)} {host}" for name, host in hosts.items() if not is_loopback(host)]
    if settings.allow_hosts:
        public.append("--allow-hosts")
    if settings.public_url and (key or not _guarded_carriers(settings)):  # else only they get in
        public.append("--public-url")
    if public and not (key or settings.public_without_key):
        raise OffhookError(f"{public[0]} lets other machines in: {_KEY_OR_FLAG}")
    if public and 0 < len(key) < _STRONG_KEY:
        why = f"{public[0]} lets other machines in, and --api-key is short enough to guess"
        raise OffhookError(f"{why}: {_LONGER_KEY}")
    stream_token = secret(settings.telnyx_stream_token)  # which the operator chooses, like the key
    if (public or settings.public_url) and 0 < len(stream_token) < _STRONG_KEY:
        raise OffhookError(f"--telnyx-stream-token is short enough to guess: {_LONGER_KEY}")
    if 0 < len(secret(settings.exotel_stream_token)) < _STRONG_KEY:
        raise OffhookError(f"--exotel-stream-token is short enough to guess: {_LONGER_KEY}")


def _guarded_carriers(settings: Settings) -> Allow:
    """The carriers whose credentials are set."""
    telnyx = settings.telnyx_public_key, settings.telnyx_stream_token, settings.telnyx_connection_id
    credentials = {
        Allow.TWILIO: settings.twilio_auth_token,
        Allow.TELNYX: any(telnyx),
        Allow.PLIVO: settings.plivo_auth_token,
        Allow.VONAGE: settings.vonage_signature_secret,
        Allow.EXOTEL: settings.exotel_stream_token,
    }
    return Allow(sum(carrier.value for carrier, given in credentials.items() if given))


def protocols(request: web.Request) -> list[str]:
    offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ()))
    return [name.strip() for name in offered.split(",")]


def _credential(request: web.Request) -> str:
    """A browser cannot set a header on a WebSocket, so it offers the key as a subprotocol."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return given.strip()
    offered = (name for name in protocols(request) if name.startswith(_KEY_PROTOCOL))
    return next(offered, "").removeprefix(_KEY_PROTOCOL)


def _same(given: str, key: str) -> bool:
    return hmac.compare_digest(*(each.encode(errors="surrogateescape") for each in (given, key)))


def _listed(settings: Settings, name: str, scheme: str, example: str) -> set[str]:
    """An entry that no request could match is refused."""
    given = {each.strip().rstrip("/").lower() for each in getattr(settings, name).split(",")} - {""}
    if bad := [each for each in given if not re.fullmatch(rf"{scheme}[\w.:\[\]-]+", each)]:
        raise OffhookError(f"{flag(name)} takes entries such as {example}, not {min(bad)!r}")
    return given
