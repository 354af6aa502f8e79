"""Reading a request's body within bounds, and giving up on a client that reads no response."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from offhook.core.errors import describe
from offhook.http.errors import Refusal

BODY_WAIT = 30.0  # seconds
NO_STORE = {"Cache-Control": "no-store"}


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


async def read(request: web.Request, limit: int) -> bytes:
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
