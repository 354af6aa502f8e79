"""The JSON objects in a chat service's response, whether it streams them or not."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from offhook.core.errors import BackendError
from offhook.engines.service import Refused, Response, Service, error_message

DONE: dict[str, Any] = {}
"""This very object stands for the `[DONE]` that ends a stream."""
LINGER = 0.25  # seconds that a finished reply waits for its usage and the end of the body
_MAX_EVENT = 2**20  # bytes in one line, one event, or one completion that is not streamed
_MAX_BODY = 32 * 2**20


async def events(service: Service, response: Response) -> AsyncGenerator[dict[str, Any], None]:
    """Yield the body's JSON objects, and raise the errors among them."""
    kind = response.raw.content_type
    if kind == "text/html":
        raise service.error("answered with a web page; its URL should end in /v1")
    data = b""
    async with aclosing(_lines(service, response)) as lines:
        async for line in lines:
            field, _, value = line.partition(b":")
            if field == b"error":
                raise _failure(service, value.decode(errors="replace"))
            if field == b"event" and value.strip() == b"error":
                value = (await anext(lines, b"")).removeprefix(b"data:")
                raise _failure(service, value.decode(errors="replace"))
            if field in (b"", b"event", b"id", b"retry"):
                continue
            if value.strip() == b"[DONE]":
                response.progressed(LINGER)
                with suppress(BackendError):
                    async for _ in lines:  # to the end, which saves the connection
                        pass
                if not data.strip():
                    yield DONE
                break
            # A line that is no field belongs to a plain JSON body, from a server that does
            # not stream. Either way, an event is over as soon as it parses.
            if data and field == b"data" and value.lstrip().startswith(b'{"'):
                break  # the event before this one never parsed
            data += value if field == b"data" else line
            if len(data) > _MAX_EVENT:
                raise service.error(f"sent an event of over {_MAX_EVENT} bytes")
            if not data.rstrip().endswith(b"}"):
                continue
            try:
                event = json.loads(data.decode(errors="replace"))
            except (ValueError, RecursionError):
                continue
            if event.get("error") or event.get("object") == "error":
                raise _failure(service, event)
            data = b""
            yield event
    if data.strip():
        raise service.error("sent something that is not a chat completion")


async def _lines(service: Service, response: Response) -> AsyncGenerator[bytes, None]:
    line, total = bytearray(), 0
    while chunk := await response.receive():
        total += len(chunk)
        *ended, rest = chunk.replace(b"\r", b"\n").split(b"\n")
        for piece in ended:
            line += piece
            if line:
                yield bytes(line).removeprefix(b"\xef\xbb\xbf")
            line.clear()
        line += rest
        if len(line) > _MAX_EVENT:
            raise service.error(f"sent a line of over {_MAX_EVENT} bytes")
        if total > _MAX_BODY:
            raise service.error(f"sent a reply of over {_MAX_BODY} bytes")
    yield bytes(line)


def _failure(service: Service, error: Any) -> Refused:
    """An error under status 200, with the status that it names, or else 500."""
    body = error if isinstance(error, str) else json.dumps(error)
    code = re.search(r'"(?:code|status|status_code)": ?"?([45]\d\d)\b', body)
    status = int(code[1]) if code else 400 if "invalid_request" in body else 500
    cause = error_message(error) or "no reason given"
    return Refused(service.error(f"failed: {cause}"), status, body)
