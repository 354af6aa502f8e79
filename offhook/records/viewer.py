"""`offhook view`: a page on this machine that shows and plays records."""

import asyncio
import itertools
import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.records.format import AUDIO, PAIR, SAMPLE_RATE, TIMELINE, WAV_HEADER, parse, read

_PEAK = SAMPLE_RATE // 50  # samples that one peak stands for
_FRESH = 5.0  # seconds since the last write within which a record is still being written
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
        self._path = path.resolve()
        if not self._path.is_dir():
            raise OffhookError(f"{path} is not a folder: give a record or a folder of records")
        self._single = (self._path / TIMELINE).exists()
        if self._single:
            next(read(self._path))
        self.root = root = f"/{secrets.token_urlsafe(16)}/"
        """Other users of the machine can reach the port, but do not know this."""
        self.app = web.Application(middlewares=[_guard])
        self.app.router.add_get(root + "records", self._list)
        self.app.router.add_get(root + "records/{name}/{part}", self._part)
        for name, file in _FILES.items():
            self.app.router.add_get(root + name, partial(_file, file))

    async def _list(self, request: web.Request) -> web.Response:
        return await _json(self._summaries, request.query.get("before"))

    async def _part(self, request: web.Request) -> web.StreamResponse:
        record = self._record(request.match_info["name"])
        if not (at := request.query.get("at", "0")).isdecimal() or len(at) > 12:
            raise OffhookError("`at` must be a count")
        match request.match_info["part"]:
            case "audio":
                return web.FileResponse(record / AUDIO, headers={"Content-Type": "audio/wav"})
            case "peaks":
                return web.Response(body=await asyncio.to_thread(_peaks, record, int(at)))
            case "events":
                return await _json(_events, record, int(at))
            case "event":
                return await _json(_event, record, int(at))
        raise web.HTTPNotFound

    def _record(self, name: str) -> Path:
        record = self._path if self._single else self._path / name
        if name != record.name or name == ".." or not os.path.isdir(record):
            raise web.HTTPNotFound(text="there is no such record")
        return record

    def _summaries(self, before: str | None) -> dict[str, Any]:
        found = [self._path] if self._single else sorted(self._path.iterdir(), reverse=True)
        older = (path for path in found if before is None or path.name < before)
        records = (path for path in older if os.path.exists(path / TIMELINE))
        page = list(map(_summary, itertools.islice(records, self._page_size)))
        return {"records": page, "more": any(records)}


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


def _summary(record: Path) -> dict[str, Any]:
    """Parses only the ends of the timeline and its failures, so that a list is quick."""
    try:
        header, end, failures = next(read(record)), None, 0
        audio = (record / AUDIO).stat()
        with (record / TIMELINE).open("rb") as lines, suppress(ValueError, LookupError, TypeError):
            line = lines.readline()  # the header
            for line in lines:
                if b'"failure"' in line:
                    failures += parse(line)["type"] == "failure"
            if (last := parse(line))["type"] == "end":
                end = last
    except (OffhookError, OSError) as error:
        return {"name": record.name, "error": str(error)}
    return {
        "name": record.name,
        "header": header,
        "end": end,
        "failures": failures,
        "seconds": max(0, audio.st_size - WAV_HEADER) / PAIR / SAMPLE_RATE,
        "live": not end and time.time() - audio.st_mtime < _FRESH,
    }


def _events(record: Path, start: int) -> dict[str, Any]:
    """Those from `start` on, and up to any damage. A request's messages are only counted."""
    summary = _summary(record)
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
