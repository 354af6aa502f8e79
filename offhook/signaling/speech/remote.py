"""Forwarding to the service at `--tts-url` what the embedded voice cannot do."""

import asyncio
import copy
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web

from offhook.core.errors import OffhookError
from offhook.core.service import Response, Service
from offhook.signaling.http import Refusal
from offhook.signaling.speech import limits, wire

OPENAI_MODEL = re.compile(r"tts-1.*|gpt-.*tts.*|whisper-1|gpt-.*transcribe.*|default|offhook")

_RELAYED = ("content-type", "x-vllm-omni-", "x-word-timestamps", "x-audio-", "x-offhook-")
_PROSE = ("input", "instructions", "ref_text", "text", "ambient_sound", "negative_prompt")
_FILE_URL = re.compile(r"\s*file:", re.IGNORECASE)
_LISTING_WAIT = 2.0  # seconds


class Remote:
    def __init__(self, service: Service, file_urls: bool) -> None:
        self._service = service
        self._file_urls = file_urls

    def check(self, body: dict[str, Any]) -> None:
        """Refuse to have the service open its own files, under whichever key a model reads."""
        for name, value in body.items():
            if not self._file_urls and any(map(_FILE_URL.match, _strings({name: value}))):
                message = f"{name[:80]}: a file: URL is forwarded only with --forward-file-urls"
                raise Refusal(400, message, name[:80])

    async def payload(self, body: dict[str, Any]) -> aiohttp.Payload:
        """The body as it came, with the served model in place of OpenAI's."""
        await wire.off_loop(self.check, body)
        if OPENAI_MODEL.fullmatch(body.get("model") or "default"):
            body = {name: value for name, value in body.items() if name != "model"}
            body |= {"model": self._service.model} if self._service.model else {}
        data = await wire.off_loop(lambda: json.dumps(body).encode())
        return aiohttp.BytesPayload(data, content_type="application/json")

    @asynccontextmanager
    async def open(
        self, method: str, route: str, body: aiohttp.Payload | None = None
    ) -> AsyncIterator[Response]:
        """The successful response. What the service holds against the client keeps its status."""
        patient = copy.copy(self._service)  # a whole clip takes longer than a call would wait
        patient.first_byte = patient.stall = limits.FORWARDED
        response = Response(patient)
        data: Any = (lambda: body) if body else None
        response.raw = await response.within_deadline(self._service._send(method, route, data=data))
        async with response.raw:
            if (status := response.raw.status) >= 300:
                theirs = status in (400, 404, 409, 413, 415, 422, 429, 503)
                raise Refusal(status if theirs else 502, str(await patient._refusal(response)))
            yield response

    @asynccontextmanager
    async def audio(self, body: dict[str, Any]) -> AsyncIterator[Response]:
        """A response of the speech route that is sure to be audio."""
        async with self.open("POST", "audio/speech", await self.payload(body)) as response:
            kind = response.raw.content_type
            if not kind.startswith("audio/") and kind != "application/octet-stream":
                raise self._service.error(f"sent {kind} instead of audio")
            yield response

    async def relay(
        self, request: web.Request, route: str, body: aiohttp.Payload | None = None
    ) -> web.StreamResponse:
        async with self.open(request.method, route, body) as response:
            if response.raw.content_type == "text/html":
                raise self._service.error("sent a web page")
            given = response.raw.headers.items()
            headers = {name: value for name, value in given if name.lower().startswith(_RELAYED)}
            return await wire.respond(request, headers, (chunk async for chunk in response))

    async def voices(self) -> dict[str, Any] | None:
        """The service's own listing, or None if it gives none."""
        with suppress(OffhookError, TimeoutError):
            async with asyncio.timeout(_LISTING_WAIT), self.open("GET", "audio/voices") as response:
                listing = await wire.parse(await response.read())
            names = listing.get("voices")
            if isinstance(names, list) and all(isinstance(name, str) for name in names):
                return listing
        return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            if not (name in _PROSE and isinstance(each, str)):
                yield from _strings(each)
