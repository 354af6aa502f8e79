"""What every route shares: the shape of a refusal, and the key."""

import hmac
import logging

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from offhook.core.errors import OffhookError

log = logging.getLogger(__name__)

_TYPES = {401: "AuthenticationError", 403: "PermissionDeniedError", 404: "NotFoundError"}


class Refusal(OffhookError):
    """Raised in a handler, it becomes the response."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param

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
        return await handler(request)
    except Refusal as error:
        refusal = error
    except web.HTTPError as error:
        refusal = Refusal(error.status, error.text or error.reason)
        headers = {name: error.headers[name] for name in ("Allow",) if name in error.headers}
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        if request.writer.output_size:  # too late for another response
            raise
        log.exception("%s %s failed", request.method, request.path)
        refusal = Refusal(500, "the server failed; its log has the cause")
    headers |= {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(
        refusal.status, {}
    )
    return web.json_response({"error": refusal.body}, status=refusal.status, headers=headers)


def require_key(key: str, exempt: tuple[str, ...] = ()) -> Middleware:
    """For every path under /v1 that starts with none of `exempt`."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(errors="replace"), key.encode())
        guarded = request.path.startswith("/v1/") and not request.path.startswith(exempt)
        if guarded and not (right and scheme.lower() == "bearer"):
            raise Refusal(401, "this server needs its key, as `Authorization: Bearer KEY`")
        return await handler(request)

    return check


async def body(request: web.Request, limit: int) -> bytes:
    """The whole body, refused as soon as it is known to be over `limit` bytes."""
    too_large = Refusal(413, f"the body may have at most {limit:,} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    data = bytearray()
    async for chunk in request.content.iter_any():
        data += chunk
        if len(data) > limit:
            raise too_large
    return bytes(data)


def origins(listed: str) -> set[str]:
    return {origin.strip().rstrip("/").lower() for origin in listed.split(",")} - {""}


def share_with(app: web.Application, listed: str, public: str | None = None) -> None:
    """Let the pages of these origins, separated by commas, use the routes (CORS).

    Any page may try the path `public`, whose handler must check the origin itself.
    """
    allowed = origins(listed)

    def shared(request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        return origin is not None and (origin in allowed or request.path == public)

    @web.middleware
    async def preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS" and shared(request):
            return web.Response(status=204)
        return await handler(request)

    async def permit(request: web.Request, response: web.StreamResponse) -> None:
        if shared(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type, *"
            response.headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
            response.headers["Access-Control-Expose-Headers"] = "*"

    app.middlewares.insert(0, preflight)
    app.on_response_prepare.append(permit)
