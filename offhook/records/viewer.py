"""`offhook view`: a page on this machine that finds, shows and plays records."""

import asyncio
import itertools
import secrets
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.records.catalogue import Catalogue
from offhook.records.format import AUDIO, PAIR, SAMPLE_RATE, WAV_HEADER, read
from offhook.records.pytest_file import pytest_file
from offhook.records.search import Search
from offhook.records.summary import summarise

_PEAK = SAMPLE_RATE // 50  # samples that one peak stands for
_OWN, _SHARED = Path(__file__).parent / "web", Path(__file__).parents[1] / "web"
_FILES = {path.name: path for path in _OWN.iterdir()} | {"": _OWN / "index.html"}
_FILES |= {name: _SHARED / name for name in ("widgets.js", "style.css", "icon.svg")}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def view(path: Path, port: int) -> None:
    viewer = Viewer(path)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise OffhookError(f"cannot listen on port {port}: {error}") from None
    print(f"http://127.0.0.1:{listener.getsockname()[1]}{viewer.root}", flush=True)
    web.run_app(viewer.app, sock=listener, print=None, access_log=None, shutdown_timeout=0.5)


class Viewer:
    """`path` is one record or a folder of them. A list of them comes `page_size` at a time."""

    def __init__(self, path: Path, page_size: int = 200) -> None:
        self._page_size = page_size
        if not path.is_dir():
            raise OffhookError(f"{path} is not a folder: give a record or a folder of records")
        self._catalogue = Catalogue(path.resolve())
        if self._catalogue.single:
            next(read(path))
        self.root = root = f"/{secrets.token_urlsafe(16)}/"
        """Other users of the machine can reach the port, but do not know this."""
        self.app = web.Application(middlewares=[_guard])
        self.app.router.add_get(root + "records", self._list)
        self.app.router.add_get(root + "records/{name}/{part}", self._part)
        for name, file in _FILES.items():
            self.app.router.add_get(root + name, partial(_file, file))

    async def _list(self, request: web.Request) -> web.Response:
        query, limit = request.query, self._page_size * _count(request, "pages", 1)
        wanted = Search(query.get("q", "")), "failed" in query, query.get("ending", "")
        return await _json(self._catalogue.listing, *wanted, limit)

    async def _part(self, request: web.Request) -> web.StreamResponse:
        record = await asyncio.to_thread(self._catalogue.find, request.match_info["name"])
        if not (record and record.is_dir()):
            raise web.HTTPNotFound(text="there is no such record")
        at = _count(request, "at", 0)
        match request.match_info["part"]:
            case "audio":
                return web.FileResponse(record / AUDIO, headers={"Content-Type": "audio/wav"})
            case "peaks":
                return web.Response(body=await asyncio.to_thread(_peaks, record, at))
            case "events":
                return await _json(_events, record, at)
            case "event":
                return await _json(_event, record, at)
            case "test":
                return await _json(_test, record, request.query.get("agent", ""))
        raise web.HTTPNotFound


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="the viewer answers only to 127.0.0.1 and localhost")
    try:
        response = await handler(request)
    except (OffhookError, OSError) as error:
        response = web.Response(status=422, text=str(error))
    response.headers.update(_HEADERS)
    return response


async def _file(path: Path, request: web.Request) -> web.FileResponse:
    return web.FileResponse(path)


async def _json(make: Callable[..., Any], *arguments: Any) -> web.Response:
    return web.json_response(await asyncio.to_thread(make, *arguments))


def _count(request: web.Request, name: str, default: int) -> int:
    if not (text := request.query.get(name, str(default))).isdecimal() or len(text) > 12:
        raise OffhookError(f"`{name}` must be a count")
    return int(text)


def _events(record: Path, start: int) -> dict[str, Any]:
    """Those from `start` on, and up to any damage. A request's messages are only counted."""
    found = summarise(record)
    summary = {**found.as_json(), "usage": found.end and found.end.get("usage")}
    events = []
    try:
        for event in itertools.islice(read(record), 1 + start, None):
            if isinstance(event.get("messages"), list):
                event["messages"] = len(event["messages"])
            events.append(event)
    except OffhookError as error:
        summary["error"] = str(error)
    return {**summary, "events": events}


def _event(record: Path, index: int) -> Event | None:
    return next(itertools.islice(read(record), 1 + index, None), None)


def _test(record: Path, agent: str) -> dict[str, str]:
    return pytest_file(record, agent)._asdict()


def _peaks(record: Path, start: int) -> bytes:
    """A byte for each side in each 20 ms, from `start` on: the square root of its peak."""
    size, peaks = _PEAK * PAIR, []
    with (record / AUDIO).open("rb") as audio:
        audio.seek(WAV_HEADER + start * size)
        while len(block := audio.read(1000 * size)) >= size:
            pairs = np.frombuffer(block, "<i2", len(block) // size * size // 2)
            sides = pairs.reshape(-1, _PEAK, 2).transpose(0, 2, 1).astype(np.float32, order="C")
            peaks.append((np.sqrt(np.abs(sides).max(axis=2) / 32768) * 255).astype(np.uint8))
            if len(block) % size:  # it is being written, and the next read would be out of step
                break
    return b"".join(part.tobytes() for part in peaks)
