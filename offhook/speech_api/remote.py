"""Forwarding to the service at `--tts-url` what the embedded voice cannot do."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines.service import Response, Service
from offhook.speech_api import limits, wire
from offhook.speech_api.references import References
from offhook.tts.clauses import Piece
from offhook.tts.remote.endpoint import SpeechRoute

OPENAI_MODEL = re.compile(r"tts-1.*|gpt-.*tts.*|whisper-1|gpt-.*transcribe.*|default|offhook")

_RELAYED = ("content-type", "x-vllm-omni-", "x-word-timestamps", "x-audio-", "x-offhook-")
_AUDIO = re.compile(r"audio/.*|.*/(octet-stream|ogg)|text/event-stream")
_PROGRESS = 4_096  # bytes that put off the deadline, so that a trickle cannot
_LISTING_WAIT = 2.0  # seconds
_LISTING_KEPT = 30.0


class Remote:
    def __init__(self, service: Service, settings: Settings) -> None:
        self.model = service.model
        self._service = service
        self._references = References(settings.forward_hosts, settings.forward_file_urls)
        self._route = SpeechRoute(service, partial(self.audio, "audio/speech"), settings.tts_rate)
        self._listing: dict[str, Any] | None = None
        self._listed_until = 0.0

    async def check(self, body: dict[str, Any]) -> None:
        """Refuse a client's URLs and paths, unless the operator allows them."""
        await wire.off_loop(self._references.check, body)

    @asynccontextmanager
    async def audio(self, route: str, body: dict[str, Any]) -> AsyncIterator[Response]:
        """Send the body as it came, with the served model in place of OpenAI's."""
        if OPENAI_MODEL.fullmatch(body.get("model") or "default"):
            body = {name: value for name, value in body.items() if name != "model"}
            body |= {"model": self.model} if self.model else {}
        data = await wire.off_loop(lambda: json.dumps(body).encode())
        payload = aiohttp.BytesPayload(data, content_type="application/json")
        async with self._service.request(
            "POST", route, data=payload, patience=limits.FORWARDED
        ) as response:
            if not _AUDIO.fullmatch(response.raw.content_type):
                raise self._service.error(f"sent {response.raw.content_type} instead of audio")
            yield response

    def decoded(self, body: dict[str, Any]) -> AsyncGenerator[Piece, None]:
        """Speech asked for and decoded as in a call, so that its rate is known."""
        return self._route.audio(body)

    async def relay_audio(
        self, request: web.Request, route: str, body: dict[str, Any]
    ) -> web.StreamResponse:
        async with self.audio(route, body) as response:
            return await self._relay(request, response)

    async def change_voices(
        self, request: web.Request, route: str, form: aiohttp.Payload | None = None
    ) -> web.StreamResponse:
        async with self._service.request(
            request.method, route, data=form, patience=limits.FORWARDED
        ) as response:
            self._listed_until = 0.0
            if response.raw.content_type == "text/html":
                raise self._service.error("sent a web page")
            return await self._relay(request, response)

    async def chunks(self, response: Response) -> AsyncGenerator[bytes, None]:
        size = goal = 0
        while chunk := await response.receive():
            if (size := size + len(chunk)) > goal:
                response.progressed()
                goal = size + _PROGRESS
            yield chunk
        if not size and response.raw.method == "POST":  # a DELETE may have nothing to say
            raise self._service.error("sent an empty answer")

    async def _relay(self, request: web.Request, response: Response) -> web.StreamResponse:
        given = response.raw.headers.items()
        headers = {name: value for name, value in given if name.lower().startswith(_RELAYED)}
        return await wire.respond(request, headers, self.chunks(response))

    async def voices(self, fresh: bool) -> dict[str, Any] | None:
        """The service's listing, or None if it has none. An outage leaves the last one standing."""
        if fresh or time.monotonic() > self._listed_until:
            self._listing = await self._list()
            self._listed_until = time.monotonic() + _LISTING_KEPT
        return self._listing

    async def _list(self) -> dict[str, Any] | None:
        try:
            async with (
                asyncio.timeout(_LISTING_WAIT),
                self._service.request("GET", "audio/voices") as response,
            ):
                listing = await wire.parse(await response.read(), "the listing")
        except (OffhookError, TimeoutError):
            return self._listing
        names = listing.get("voices")
        valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return listing if valid else None
