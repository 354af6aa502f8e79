"""The one format in which a request is refused, which is OpenAI's."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError

log = logging.getLogger(__name__)

_TYPES = {401: "AuthenticationError", 403: "PermissionDeniedError", 404: "NotFoundError"}


class Refusal(OffhookError):
    """Raised in a handler, it becomes the response."""

    sip_status: int | None = None
    """For a SIP caller, in place of `status`."""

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
        resource = request.match_info.route.resource  # the path itself may hold a ticket
        log.exception("%s %s failed", request.method, resource.canonical if resource else "")
        refusal = Refusal(500, "the server failed; its log has the cause")
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if refusal.status in (429, 503):
        headers["Retry-After"] = str(refusal.retry_after)
    return web.json_response({"error": refusal.body}, status=refusal.status, headers=headers)
