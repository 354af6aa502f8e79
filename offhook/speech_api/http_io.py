"""Reading bodies and writing responses within bounds, and without holding up the event loop."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar

from aiohttp import BodyPartReader, web
from pydantic import BaseModel, ValidationError

from offhook.core.errors import BackendError, OffhookError, describe, for_client
from offhook.core.validation import problems, read_object
from offhook.engines.service import Refused
from offhook.http import bodies
from offhook.http.errors import Refusal
from offhook.speech_api import limits

log = logging.getLogger(__name__)

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Fields = dict[str, Any]
Chunks = AsyncGenerator[bytes, None]

EVENTS = {"Content-Type": "text/event-stream", **bodies.NO_STORE}
_BLOCK = 3 * 32 * 1024  # a multiple of 3, so that blocks in base64 can be joined
_SMALL = 32 * 1024  # bytes that are parsed on the loop
_OF_THE_REQUEST = (400, 404, 409, 413, 415, 422)  # a remote's statuses that are passed on
_BUSY = (429, 503)  # these too, without its words


async def off_loop(job: Callable[..., T], *args: Any) -> T:
    """Run in a thread. Cancelled, wait for it, so that what it uses can then be closed."""
    running = asyncio.get_running_loop().run_in_executor(None, job, *args)
    cancelled = None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        running.exception()
        raise cancelled
    return running.result()


def spool() -> IO[bytes]:
    """A file that stays in memory while it is small."""
    return SpooledTemporaryFile(1024 * 1024)


async def blocks(file: IO[bytes]) -> Chunks:
    while block := await off_loop(file.read, _BLOCK):
        yield block


def is_the_clients_fault(error: Exception) -> bool:
    return isinstance(error, Refused) and error.status in _OF_THE_REQUEST


def refusal(error: Exception, debug_errors: bool = False) -> Refusal:
    """What to tell a client of any failure. `debug_errors` gives the whole cause."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Refused) and error.status in _OF_THE_REQUEST + _BUSY:
        whole = debug_errors or is_the_clients_fault(error)
        return Refusal(error.status, for_client("the backend", error, whole))
    if isinstance(error, OffhookError) and not isinstance(error, BackendError):
        return Refusal(400, describe(error))
    log.error("a speech request failed", exc_info=error)
    if isinstance(error, BackendError):
        return Refusal(502, for_client("the backend", error, debug_errors))
    return Refusal(500, "the server failed; its log has the cause")


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Refuse the request if the file in that field cannot be used."""
    try:
        yield
    except OffhookError as error:
        raise Refusal(400, f"{param}: {error}", param) from None


def checked(model: type[M], given: Any) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = problems(error, given)[0]
    param = ".".join(problem.path[: 3 if problem.path[:1] == ("items",) else 1])
    raise Refusal(400, f"{param}: {problem.message}", param)


async def parse(data: bytes | str, what: str) -> dict[str, Any]:
    def load() -> dict[str, Any]:
        raw = data.encode() if isinstance(data, str) else data
        if raw.count(b",") > limits.JSON_COMMAS:
            raise Refusal(413, f"the JSON may have at most {limits.JSON_COMMAS:,} commas")
        try:
            return read_object(raw, what)
        except ValueError as error:
            raise Refusal(400, str(error)) from None

    return load() if len(data) <= _SMALL else await off_loop(load)


async def read_json_body(request: web.Request, model: type[M], limit: int) -> tuple[M, Fields]:
    """The body validated, and as it came."""
    body = await parse(await bodies.read(request, limit), "the body")
    return checked(model, body), body


@dataclass
class Form:
    fields: dict[str, Any] = field(default_factory=dict)
    """A field that is repeated, as `name[]` is, gives a list."""
    file: IO[bytes] | None = None
    filename: str | None = None
    media_type: str | None = None


@asynccontextmanager
async def read_form(request: web.Request, file_field: str, limit: int) -> AsyncIterator[Form]:
    """A multipart form with at most one file, of at most `limit` bytes."""
    if request.content_type != "multipart/form-data":
        raise Refusal(400, f"send multipart/form-data, with the audio as {file_field}", file_field)
    too_large = Refusal(413, f"{file_field} may have at most {limit:,} bytes", file_field)
    if (request.content_length or 0) > limit + 2 * limits.FORM_TEXT:
        raise too_large
    form, texts, count, room = Form(), dict[str, list[str]](), 0, limits.FORM_TEXT
    with spool() as file:
        parts = await _received(request.multipart())
        while (part := await _received(parts.next())) is not None:
            count += 1
            if not isinstance(part, BodyPartReader) or count > limits.FORM_FIELDS:
                raise Refusal(400, f"a form has at most {limits.FORM_FIELDS} plain fields")
            if is_file := part.name == file_field:
                if form.file:
                    raise Refusal(400, f"send one {file_field} at a time", file_field)
                form.file, form.filename = file, part.filename
                form.media_type = part.headers.get("Content-Type")
            text = bytearray()
            while chunk := await _received(part.read_chunk(_BLOCK)):
                if is_file:
                    await off_loop(file.write, chunk)
                    if file.tell() > limit:
                        raise too_large
                elif (room := room - len(chunk)) < 0:
                    most = f"{limits.FORM_TEXT:,} bytes"
                    raise Refusal(413, f"fields other than {file_field} may have {most} in all")
                else:
                    text += chunk
            if text:
                async with bodies.receiving():  # which refuses what is not UTF-8
                    texts.setdefault((part.name or "").partition("[")[0], []).append(text.decode())
        form.fields = {name: each[0] if len(each) == 1 else each for name, each in texts.items()}
        file.seek(0)
        yield form


async def _received(reading: Awaitable[T]) -> T:
    """The deadline is for each read, since a long recording may take long to come."""
    async with bodies.receiving():
        return await reading


def unused_header(names: Collection[str]) -> dict[str, str]:
    return {"X-Offhook-Unused": ", ".join(names)} if names else {}


def event(type: str, **fields: Any) -> bytes:
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


async def respond(
    request: web.Request, headers: dict[str, str], body: Chunks
) -> web.StreamResponse:
    """Send a body as fast as it is read.

    The headers wait for its first bytes, so a failure until then is still a refusal. A later one
    cuts the connection, so that no client takes a part for the whole.
    """
    async with aclosing(body):
        chunk = await anext(body, None)
        response = web.StreamResponse(headers=headers)
        try:
            await response.prepare(request)
            while chunk is not None:
                async with asyncio.timeout(limits.UNREAD):
                    await response.write(chunk)
                chunk = await anext(body, None)
        except Exception as error:
            if not isinstance(error, ConnectionError | TimeoutError):
                log.warning("a response was cut short", exc_info=error)
            bodies.cut_off(request)
    return response
