"""An OpenAI-style HTTP service: kept-alive connections, deadlines, and errors fit to show."""

import asyncio
import contextvars
import ipaddress
import math
import re
import time
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp
from yarl import URL

from offhook.core.errors import BackendError, OffhookError
from offhook.core.validation import read_json

T = TypeVar("T")

_KEEP_ALIVE = 120.0  # seconds: longer than a caller may stay idle between turns
_COLD = 30.0  # seconds without a request after which a service may have closed its connections
_MAX_ERROR_BODY = 64 * 1024
_ERROR_BODY_WAIT = 1.0  # seconds
_MAX_CAUSE = 300  # characters


class Refused(BackendError):
    """A service answered with an error status."""

    def __init__(
        self, error: BackendError, status: int, body: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(error.summary, error.detail, error.where)
        self.status = status
        self.body = body
        """All that it said, secrets included, so it is never shown."""
        self.retry_after = retry_after
        """Seconds."""


class Service:
    """`name` is what errors call it, such as "the chat service". `url` ends in `/v1`.

    With no `proxy`, the environment's is used for any host but this machine.
    """

    def __init__(
        self,
        name: str,
        url: str,
        key: str | None = None,
        model: str | None = None,
        first_byte: float = 10.0,
        stall: float = 5.0,
        *,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
    ) -> None:
        self.name = name
        self.model = model
        self.first_byte = first_byte
        self.stall = stall
        if not (given := _http_url(url)):
            raise OffhookError(f"the URL of {name} must look like http://HOST:PORT/v1")
        key = (key or "").strip()
        if not key.isprintable():
            raise OffhookError(f"the key of {name} holds a control character")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        for header, value in (headers or {}).items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII) and value.isprintable()):
                raise OffhookError(f"the header {header!r} of {name} cannot be sent in HTTP")
            self._headers[header.title()] = value
        # A request has one Authorization.
        self._url = given.with_user(None) if "Authorization" in self._headers else given
        self._proxy = _proxy_for(given, proxy, name)
        values = [*given.query.values(), *" ".join((headers or {}).values()).split()]
        secrets = [key, *(value for value in values if len(value) >= 8)]
        for each in filter(None, (given, self._proxy)):
            secrets += [each.password or each.user or "", each.raw_password or ""]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._session: aiohttp.ClientSession | None = None
        self._used_at = -math.inf
        self._reconnecting: asyncio.Task[None] | None = None

    def post(
        self, route: str, *, json: Any = None, data: aiohttp.FormData | None = None
    ) -> AbstractAsyncContextManager["Response"]:
        return self.request("POST", route, json=json, data=data() if data else None)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        route: str,
        *,
        json: Any = None,
        data: aiohttp.Payload | None = None,
        patience: float | None = None,
    ) -> AsyncIterator["Response"]:
        """Yield the successful response of a route. Leaving before its end closes the request.

        `patience` takes the place of both deadlines.
        """
        response = Response(self, patience)
        response.raw = await response.within_deadline(self._send(method, route, json, data))
        async with response.raw:
            if response.raw.status >= 300:
                raise await self._refusal(response)
            yield response

    async def websocket(self, route: str, max_message: int) -> aiohttp.ClientWebSocketResponse:
        connecting = self._open().ws_connect(self._address(route), max_msg_size=max_message)
        return await Response(self).within_deadline(connecting)

    async def check(self, route: str | None = None, json: Any = None) -> str:
        """Raise unless the service can be reached and takes the key. It need not list models.

        A key may be good for one route alone, so if it cannot list models, `route` is tried.
        Empty `json` will do: it is refused either for its key or as incomplete.
        Returns the name that the server's software gives itself, if any.
        """
        try:
            async with self.request("GET", "models") as response:
                with suppress(BackendError):
                    await response.read()  # so that the first turn finds an open connection
                return response.raw.headers.get("Server", "")
        except Refused as refusal:
            if refusal.status == 407:
                raise
            if refusal.status == 401 and route:
                await self.check_key(route, json)
        return ""

    async def check_key(self, route: str, json: Any) -> None:
        """Raise if `route` refuses the key, whatever else it makes of the request."""
        try:
            async with self.post(route, json=json):
                pass
        except Refused as refusal:
            if refusal.status in (401, 403):
                raise

    def reconnect(self) -> None:
        """After a quiet spell, open a connection now, so that a call's first turn need not."""

        async def check() -> None:
            with suppress(BackendError):
                await self.check()

        if time.monotonic() > self._used_at + _COLD:
            self._used_at = time.monotonic()
            self._reconnecting = asyncio.create_task(check(), context=contextvars.Context())

    async def aclose(self) -> None:
        if self._reconnecting and self._reconnecting.cancel():
            await asyncio.wait([self._reconnecting])
        session, self._session = self._session, None
        if session:
            await session.close()

    def error(self, summary: str, detail: str = "", where: str = "") -> BackendError:
        """The error to raise for a cause such as "sent no audio": one line, with no secret.

        Whatever the service itself said goes in `detail`.
        """
        for secret in self._secrets:
            detail = detail.replace(secret, "***")
        return BackendError(f"{self.name} {summary}", " ".join(detail.split())[:_MAX_CAUSE], where)

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
                cookie_jar=aiohttp.DummyCookieJar(),  # calls share the session
                # A compressed body could inflate on the event loop, where no deadline applies.
                headers=self._headers | {"Accept-Encoding": "identity"},
                auto_decompress=False,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(),
            )
        return self._session

    def _address(self, route: str) -> URL:
        url = self._url.with_path(f"{self._url.path.rstrip('/')}/{route.lstrip('/')}")
        return url.with_query(self._url.query)

    async def _send(
        self, method: str, route: str, json: Any = None, data: aiohttp.Payload | None = None
    ) -> aiohttp.ClientResponse:
        session, url, self._used_at = self._open(), self._address(route), time.monotonic()

        def send() -> Awaitable[aiohttp.ClientResponse]:
            return session.request(method, url, json=json, data=data, allow_redirects=False)

        try:
            return await send()
        except aiohttp.ClientConnectorError:
            raise
        except aiohttp.ClientConnectionError:  # the server had dropped a kept-alive connection
            return await send()

    async def _refusal(self, response: "Response") -> Refused:
        raw, text = response.raw, ""
        response.progressed(_ERROR_BODY_WAIT)
        with suppress(BackendError):
            text = (await response.read(_MAX_ERROR_BODY)).decode(errors="replace")
        text = "" if raw.content_type == "text/html" else text.strip()
        cause = error_message(text) if text else raw.reason or "no reason given"
        error = self.error(f"answered {raw.status}", cause)
        return Refused(error, raw.status, text, _retry_after(raw.headers))


class Response:
    """A body under deadlines. Only time spent waiting for the service counts against them."""

    raw: aiohttp.ClientResponse
    """For the status, headers and content type. Read the body through the methods here."""

    def __init__(self, service: Service, patience: float | None = None) -> None:
        self._service = service
        self._patience = self._first_byte = patience or service.first_byte
        self._stall = patience or service.stall
        self._begun = False
        self.waited = 0.0
        """Seconds spent waiting for the service, in all."""

    async def chunks(self, limit: float = math.inf) -> AsyncGenerator[bytes, None]:
        """The rest of the body as it arrives. The deadline runs on until `progressed`."""
        total = 0
        while chunk := await self.receive():
            if (total := total + len(chunk)) > limit:
                raise self._service.error(f"sent more than {limit} bytes")
            yield chunk

    async def read(self, limit: int = 8 * 1024 * 1024) -> bytes:
        """A part of the body is of no use, so the deadline runs on however steadily it comes."""
        return b"".join([chunk async for chunk in self.chunks(limit)])

    async def receive(self) -> bytes:
        """The next bytes, or none at the end. The deadline runs on until `progressed`."""
        return await self.within_deadline(self.raw.content.readany())

    def progressed(self, patience: float | None = None) -> None:
        """Something of use has arrived, so the stall deadline, or the one given, starts anew."""
        self._patience = patience or self._stall
        self._begun = True

    async def within_deadline(self, waiting: Awaitable[T]) -> T:
        service, loop = self._service, asyncio.get_running_loop()
        start = loop.time()
        try:
            async with asyncio.timeout(self._patience):
                return await waiting
        except TimeoutError:
            if self._begun:
                raise service.error(f"stalled for {self._stall:g} s") from None
            raise service.error(f"did not answer within {self._first_byte:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise _connection_fault(service, error) from None  # its text may hold the URL
        finally:
            spent = loop.time() - start
            self._patience -= spent
            self.waited += spent


def error_message(error: Any) -> str:
    """The words of an error, given as JSON text or as parsed, in any of the usual shapes."""
    if isinstance(error, str):
        with suppress(ValueError):
            error = read_json(error, lenient=True)
    if isinstance(error, list) and len(error) == 1 and isinstance(error[0], dict):
        error = error[0]  # Gemini's
    if isinstance(error, dict):
        for field in ("error", "message", "detail"):
            if error.get(field):
                return error_message(error[field])
    return str(error)


def _http_url(text: str) -> URL | None:
    try:
        url = URL(text)
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def _proxy_for(url: URL, given: str | None, name: str) -> URL | None:
    direct = _is_local(url.host) or urllib.request.proxy_bypass(url.host_port_subcomponent or "")
    if not (given or direct):
        given = urllib.request.getproxies().get(url.scheme)
    if not given:
        return None
    if not (proxy := _http_url(given if "://" in given else f"http://{given}")):
        raise OffhookError(f"the proxy for {name} must look like http://HOST:PORT")
    return proxy


def _is_local(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1.0)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(header, "")):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _connection_fault(service: Service, error: Exception) -> BackendError:
    if isinstance(error, aiohttp.WSServerHandshakeError):
        return service.error(f"answered {error.status} to a WebSocket")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return service.error(f"cannot be reached, since its proxy answered {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        why = "connection refused" if refused else error.os_error.strerror or error.os_error
        proxy = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return service.error("cannot be reached", where=f"{error.host}:{error.port} ({proxy}{why})")
    if isinstance(error, aiohttp.ClientResponseError):
        return service.error("did not answer in HTTP")
    return service.error("dropped the connection")
