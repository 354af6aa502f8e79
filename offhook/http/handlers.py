"""What every route shares: the shape of a refusal, and the bounds on a request."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError, describe

log = logging.getLogger(__name__)

BODY_WAIT = 30.0  # seconds
NO_STORE = {"Cache-Control": "no-store"}
_TYPES = {401: "AuthenticationError", 403: "PermissionDeniedError", 404: "NotFoundError"}


class Refusal(OffhookError):
    """Raised in a handler, it becomes the response."""

    def __init__(
        self, status: int, message: str, param: str | None = None, retry_after: int = 5
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.retry_after = retry_after

    @property
    def body(self) -> dict[str, object]:
        """In the shape of OpenAI's errors."""
        kind = _TYPES.get(
            self.status, "BadRequestError" if self.status < 500 else "InternalServerError"
        )
        return {"message": str(self), "type": kind, "param": self.param, "code": self.status}


@web.middleware
async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = {}
    try:
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(415, "send the body uncompressed, with no Content-Encoding")
        return await handler(request)
    except Refusal as error:
        refusal = error
    except web.HTTPError as error:
        refusal = Refusal(error.status, error.text or error.reason)
        headers = {name: error.headers[name] for name in ("Allow",) if name in error.headers}
    except web.HTTPException:
        raise
    except Exception as error:
        gone = request.transport is None or request.transport.is_closing()
        if gone and isinstance(error, ConnectionError):
            return web.Response(status=204)  # to nobody; aiohttp would log the error as ours
        if request.writer.output_size:  # too late for another response
            raise
        log.exception("%s %s failed", request.method, route(request))
        refusal = Refusal(500, "the server failed; its log has the cause")
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if refusal.status in (429, 503):
        headers["Retry-After"] = str(refusal.retry_after)
    return web.json_response({"error": refusal.body}, status=refusal.status, headers=headers)


def route(request: web.Request) -> str:
    """The path as it was declared, such as `/v1/calls/{id}`. Empty if no route matches."""
    resource = request.match_info.route.resource
    return resource.canonical if resource else ""


@asynccontextmanager
async def receiving() -> AsyncIterator[None]:
    """Around reading from a body: refuses one that is slow or malformed."""
    try:
        async with asyncio.timeout(BODY_WAIT):
            yield
    except TimeoutError:
        raise Refusal(408, f"the body did not come within {BODY_WAIT:g} s") from None
    except (ValueError, AssertionError, HttpProcessingError, web.RequestPayloadError) as error:
        raise Refusal(400, f"the body cannot be read: {describe(error)}") from None


async def body(request: web.Request, limit: int) -> bytes:
    """The whole body, refused as soon as it is known to be over `limit` bytes."""
    too_large = Refusal(413, f"the body may have at most {limit:,} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    data = bytearray()
    async with receiving():
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > limit:
                raise too_large
    return bytes(data)


def cut_off(request: web.Request) -> None:
    """Drop a client that does not read, with whatever waits to be sent to it."""
    if request.transport:
        request.transport.abort()
