"""The JSON objects in a chat service's response, whether it streams them or not."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from offhook.core.errors import BackendError
from offhook.engines.service import Refused, Response, Service, error_message
from offhook.engines.sse import DONE, BadEvent, NotJson, json_events

LINGER = 0.25  # seconds that a finished reply waits for its usage and the end of the body
_MAX_EVENT = 2**20  # bytes in one line, one event, or one completion that is not streamed
_MAX_BODY = 32 * 2**20


async def events(service: Service, response: Response) -> AsyncGenerator[dict[str, Any], None]:
    """Yield the body's JSON objects, and raise the errors among them."""
    if response.raw.content_type == "text/html":
        raise service.error("answered with a web page; its URL should end in /v1")
    async with (
        aclosing(response.chunks(_MAX_BODY)) as chunks,
        aclosing(json_events(chunks, _MAX_EVENT)) as parsed,
    ):
        try:
            async for event in parsed:
                if event.get("error") or event.get("object") == "error":
                    raise _failure(service, event)
                if event is DONE:
                    response.progressed(LINGER)
                    with suppress(BackendError):
                        async for _ in chunks:  # to the end, which saves the connection
                            pass
                yield event
        except NotJson:
            raise service.error("sent something that is not a chat completion") from None
        except BadEvent as error:
            raise service.error(f"sent {error}") from None


def _failure(service: Service, error: dict[str, Any]) -> Refused:
    """An error under status 200, with the status that it names, or else 500."""
    body = json.dumps(error).replace('\\"', '"')  # an `error` event holds its JSON as text
    code = re.search(r'"(?:code|status|status_code)": ?"?([45]\d\d)\b', body)
    status = int(code[1]) if code else 400 if "invalid_request" in body else 500
    cause = error_message(error) or "no reason given"
    return Refused(service.error("failed", cause), status, body)
