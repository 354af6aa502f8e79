"""Calls in progress over plain HTTP: list them, say something on one, and follow its events."""

import asyncio
import codecs
import json
from collections.abc import AsyncIterator

from aiohttp import web

from offhook.core.call import MAX_CHARACTERS
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.validation import read_json
from offhook.http import bodies
from offhook.http.errors import Refusal
from offhook.transports.leg import CallHost

MAX_LISTENERS = 16  # to one call's events
_MAX_UNREAD = 4096  # events
_KEEP_ALIVE = 15.0


class LiveCallRoutes:
    def __init__(self, host: CallHost) -> None:
        self._host = host
        self._listeners: list[str] = []  # the call of each

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/calls", self._list),
            web.post("/v1/calls/{id}/say", self._say),
            web.get("/v1/calls/{id}/events", self._events),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        calls = [
            {"id": session.call.id, "state": session.state, "metadata": session.call.metadata}
            for session in self._host.visible_calls()
        ]
        return web.json_response({"object": "list", "data": calls})

    async def _say(self, request: web.Request) -> web.Response:
        """Speak the body as it arrives: plain text, or JSON with a `text`."""
        session = self._host.find(request.match_info["id"])
        interruptible = request.query.get("interruptible", "true")
        if interruptible not in ("true", "false"):
            raise Refusal(400, "interruptible must be true or false", "interruptible")
        pieces: asyncio.Queue[str] = asyncio.Queue()

        async def spoken() -> AsyncIterator[str]:
            while piece := await pieces.get():
                yield piece

        length, begun = 0, False
        try:
            async for piece in _text(request):
                if (length := length + len(piece)) > MAX_CHARACTERS:
                    raise Refusal(413, f"the text may have at most {MAX_CHARACTERS:,} characters")
                if session.ended.is_set():
                    raise Refusal(404, "the call has ended")
                if not begun and piece.strip():
                    begun = True
                    try:
                        session.call.say(spoken(), interruptible=interruptible == "true")
                    except OffhookError as error:
                        raise Refusal(429, str(error)) from None
                if piece and begun:
                    pieces.put_nowait(piece)
        finally:
            pieces.put_nowait("")
        if not begun:
            raise Refusal(400, "there is no text to say")
        return web.Response(status=202)

    async def _events(self, request: web.Request) -> web.StreamResponse:
        """The call's events from now to its `hangup`, as server-sent events."""
        session = self._host.find(request.match_info["id"])
        if self._listeners.count(session.call.id) >= MAX_LISTENERS:
            raise Refusal(429, f"a call's events may have at most {MAX_LISTENERS} listeners")
        unread: asyncio.Queue[Event] = asyncio.Queue()

        for event in session.dial_events:  # these began before its id was known
            unread.put_nowait(event)

        def listen(event: Event) -> None:
            if unread.qsize() < _MAX_UNREAD:
                unread.put_nowait(event)
            else:
                bodies.cut_off(request)

        response = web.StreamResponse(headers=bodies.NO_STORE)
        response.content_type = "text/event-stream"
        session.listeners.append(listen)
        self._listeners.append(session.call.id)
        try:
            await response.prepare(request)
            while not (session.ended.is_set() and unread.empty()):
                try:
                    text = f"data: {json.dumps(await asyncio.wait_for(unread.get(), _KEEP_ALIVE))}"
                except TimeoutError:
                    text = ":"
                async with asyncio.timeout(self._host.limits.unread_events):
                    await response.write(f"{text}\n\n".encode())
        except TimeoutError:
            bodies.cut_off(request)
        finally:
            session.listeners.remove(listen)
            self._listeners.remove(session.call.id)
        return response


async def _text(request: web.Request) -> AsyncIterator[str]:
    try:
        if request.content_type == "application/json":
            match read_json(await bodies.read(request, 12 * MAX_CHARACTERS)):
                case {"text": str(text)}:
                    yield text
                case _:
                    raise Refusal(400, 'a JSON body must be {"text": "..."}', "text")
        else:
            decoder = codecs.getincrementaldecoder("utf-8-sig")()
            while not request.content.at_eof():
                async with bodies.receiving():
                    chunk = await request.content.readany()
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
    except ValueError as error:
        raise Refusal(400, f"the body cannot be read: {error}") from None
