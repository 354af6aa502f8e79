"""Who may do what. A route that is not named here needs the key."""

import hmac
import ipaddress
import logging
import re
from collections.abc import Container, Mapping
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from offhook.core.errors import OffhookError
from offhook.settings import Settings, flag, secret
from offhook.signaling import http, ice
from offhook.signaling.http import Refusal
from offhook.signaling.tokens import SECRET_PREFIX, Grant, TokenRequest, Tokens, problem

log = logging.getLogger(__name__)

CALLS_A_TOKEN = 8  # at once, on one node
GRANT = web.RequestKey("grant", Grant)
"""The token that let a request in, if one did."""

_OPEN = {"/", "/web/{name}", "/healthz", "/readyz"}
_CARRIERS = ("/v1/twilio/", "/v1/telnyx/")  # they check the carriers' own credentials
_STARTS = {"POST /v1/calls", "POST /v1/realtime/calls", "GET /v1/realtime"}
_HANG_UPS = {"DELETE /v1/calls/{id}", "POST /v1/realtime/calls/{id}/hangup"}
_FOR_TOKENS = {*_STARTS, *_HANG_UPS, f"GET {ice.PATH}"}
_REALTIME = "/v1/realtime"  # where a client can rewrite the history, so only a secret gets in
_FROM_ANY_SITE = "/v1/realtime/calls"  # as at OpenAI, a client secret is all that a page needs
_KEY_PROTOCOL = "openai-insecure-api-key."
_MAX_BODY = 64 * 1024
_STRONG_KEY = 32  # characters


class Access:
    def __init__(self, settings: Settings, calls: Container[str], signing: str | None) -> None:
        """`calls` holds the ids of those in progress. With no key, `signing` signs tokens."""
        self._key = secret(settings.api_key)
        self.tokens = Tokens(self._key or signing)
        self._calls = calls
        self._owners: dict[str, Grant] = {}  # by call
        self._starting: list[Grant] = []  # a WebSocket stays here until it closes
        self._origins = _listed(settings, "allow_origins", r"[\w+.-]+://", "https://a.example")
        self._sites = _listed(settings, "allow_hosts", "", "a.example")
        if settings.public_url:
            self._sites.add(urlsplit(settings.public_url).netloc.lower())
        self._names = {_name(site) for site in (*self._sites, settings.host, "localhost")} - {""}

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._guard)
        app.on_response_prepare.append(self._share)
        app.add_routes([web.post("/v1/tokens", self._issue)])

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS" and self._shared(request):
            return web.Response(status=204)
        path, given = http.route(request), _credential(request)
        route = f"{request.method} {path}"
        if self._key and (path in _OPEN or path.startswith(_CARRIERS) or _same(given, self._key)):
            return await handler(request)
        fits = path == ice.PATH or path.startswith(_REALTIME) == given.startswith(SECRET_PREFIX)
        if route in _FOR_TOKENS and fits and (grant := self.tokens.read(given)):
            return await self._with_token(grant, route, request, handler)
        if self._key:
            lesser = "a client secret" if path.startswith(_REALTIME) else "a token"
            wanted = f"the key or {lesser}" if route in _FOR_TOKENS else "the key"
            raise Refusal(401, f"this needs {wanted}, as `Authorization: Bearer ...`")
        self._check_host(request)
        if path not in _OPEN:
            self._check_origin(request)
        if route in _STARTS and given.startswith(SECRET_PREFIX):  # its session would be lost
            raise Refusal(401, "the client secret was not made by this server for this route")
        return await handler(request)

    async def _with_token(
        self, grant: Grant, route: str, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        request[GRANT] = grant
        if route in _HANG_UPS:  # a call may outlast its token
            id = request.match_info["id"]
            if id in self._calls and self._owners.get(id) != grant:
                raise Refusal(403, "a token can hang up only a call that it started")
            return await handler(request)
        grant.check_time()
        if route not in _STARTS:
            return await handler(request)
        self._owners = {id: owner for id, owner in self._owners.items() if id in self._calls}
        if [*self._owners.values(), *self._starting].count(grant) >= CALLS_A_TOKEN:
            raise Refusal(429, f"a token may have at most {CALLS_A_TOKEN} calls at once")
        self._starting.append(grant)
        try:
            response = await handler(request)
        finally:
            self._starting.remove(grant)
        if location := response.headers.get("Location"):
            self._owners[location.rpartition("/")[2]] = grant
        return response

    def _check_host(self, request: web.Request) -> None:
        """A site can point its own name at this machine, and its pages are then no strangers."""
        name = _name(request.headers.get("Host", "localhost"))
        if not (name in self._names or name.endswith(".localhost") or _address(name)):
            why = f"this server has no --api-key, so the name {name[:100]!r} needs --allow-hosts"
            raise Refusal(403, why)

    def _check_origin(self, request: web.Request) -> None:
        """CORS stops neither a WebSocket nor a form, and any site's page can reach localhost."""
        origin = request.headers.get("Origin")
        if origin is None or (origin := origin.lower()) in self._origins:
            return
        if origin.partition("://")[2] not in {request.host.lower(), *self._sites}:
            why = f"this server has no --api-key, so a page at {origin[:100]!r} needs"
            raise Refusal(403, f"{why} --allow-origins")

    def _shared(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        return origin is not None and (origin in self._origins or request.path == _FROM_ANY_SITE)

    async def _share(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._shared(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type, *"
            response.headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
            response.headers["Access-Control-Expose-Headers"] = "*"
            response.headers.add("Vary", "Origin")

    async def _issue(self, request: web.Request) -> web.Response:
        try:
            asked = TokenRequest.model_validate_json(await http.body(request, _MAX_BODY) or b"{}")
        except ValidationError as error:
            raise Refusal(400, problem(error)) from None
        token, expires_at = self.tokens.issue(asked.expires_in, asked.metadata)
        return web.json_response({"token": token, "expires_at": expires_at}, headers=http.NO_STORE)


def metadata(request: web.Request) -> Mapping[str, str]:
    """A new call's. Whoever holds only a token has no say in it."""
    return request[GRANT].metadata if GRANT in request else request.query


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host.lower() == "localhost"


def check_exposure(settings: Settings) -> None:
    """Refuse to let strangers in by accident."""
    key = secret(settings.api_key)
    hosts = {"host": settings.host}
    if settings.audiosocket_port is not None:
        hosts["audiosocket_host"] = settings.audiosocket_host
    public = [f"{flag(name)} {host}" for name, host in hosts.items() if not is_loopback(host)]
    if public and not (key or settings.public_without_key):
        raise OffhookError(
            f"{public[0]} lets other machines in: set --api-key, or pass --public-without-key"
        )
    if not key and (settings.public_url or settings.allow_hosts):
        log.warning("there is no --api-key: whoever reaches this server can use and control it")
    if key and len(key) < _STRONG_KEY and (public or settings.public_url):
        log.warning("--api-key has under %d characters, so it may be guessed", _STRONG_KEY)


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


def _name(site: str) -> str:
    """Of `name:port`, or `[address]:port`."""
    name = site[1:].partition("]")[0] if site.startswith("[") else site.partition(":")[0]
    return name.lower().removesuffix(".")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
