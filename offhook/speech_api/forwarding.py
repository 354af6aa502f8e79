"""Forwarding to the service at `--tts-url` what the embedded voice cannot do.

A client may not have that service fetch a URL or open one of its files. Each model reads reference
audio under keys of its own, so every field is checked but the prose.

A language's name becomes the service's, and `pcm` is converted to the requested `sample_rate`. A
socket with `stream_audio` keeps the model's rate unless one is requested.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines.service import Response, Service
from offhook.http.errors import Refusal
from offhook.speech_api import limits
from offhook.speech_api.http_io import off_loop, parse, respond
from offhook.tts.remote.endpoint import SpeechRoute

OPENAI_MODEL = re.compile(r"tts-1.*|gpt-.*tts.*|whisper-1|gpt-.*transcribe.*|default|offhook")

_RELAYED = ("content-type", "x-vllm-omni-", "x-word-timestamps", "x-audio-", "x-offhook-")
_AUDIO = re.compile(r"audio/.*|.*/(octet-stream|ogg)|text/event-stream")
_PROGRESS = 4_096  # bytes that put off the deadline, so that a trickle cannot
_LISTING_WAIT = 2.0  # seconds
_LISTING_KEPT = 30.0

_PROSE = re.compile(r"input|instruct(ions?)?|(.*_)?text|ambient_sound|negative_prompt")
_NAMES = ("voice", "speaker", "id")  # some services name a voice after its file: "Ann.wav"
_LOCATION_KEY = re.compile(r"(path|url|uri|file|filename|dir|audio|wav)s?(_?\d)?$", re.IGNORECASE)
_IGNORED = re.compile(r"[\x00-\x20\x7f\s\ufeff]")  # parsers of URLs skip these
_LOCATION = re.compile(
    r":[/\\]|^(https?|ftps?|file|data):|^[/\\~]|(^|[/\\])\.\.?([/\\]|$)", re.IGNORECASE
)
_FILE_NAME = re.compile(
    r"\.(wav|mp3|flac|og[ga]|opus|m4a|mp4|aac|webm|pcm|pth?|np[yz]|pkl|bin|safetensors)$",
    re.IGNORECASE,
)
# A data: URL in base64, or long bare base64 that cannot be an absolute path.
_INLINE = re.compile(
    r"(?i:data):(\w[\w.+-]*/\w[\w.+-]*)?(;[^,/\\]*)?,[\w+/=\s-]*|\w[\w+/=-]{4096,}", re.ASCII
)
_WEB = re.compile(r"https?://([\w.:\[\]-]+)(/|$)", re.IGNORECASE | re.ASCII)


class Remote:
    def __init__(self, service: Service, settings: Settings) -> None:
        self.model = service.model
        self._service = service
        self._send = partial(service.request, patience=limits.FORWARDED)
        self._hosts = {host.strip().lower() for host in settings.forward_hosts.split(",")}
        self._files = settings.forward_file_urls
        self.speech = SpeechRoute(service, self.audio, settings.tts_rate)
        """Asks for speech and decodes it as in a call, so that its sample rate is known."""
        self._listing: dict[str, Any] | None = None
        self._listed_until = 0.0

    async def check(self, body: dict[str, Any]) -> None:
        """Refuse a client's URLs and paths, unless the operator allows them."""
        await off_loop(self._check, body)

    def _check(self, body: dict[str, Any]) -> None:
        for name, value in body.items():
            for key, text in _strings(name, value):
                if fault := self._fault(key, text):
                    message = f"{name[:80]}: {fault}; send the audio itself, as a base64 data: URL"
                    raise Refusal(400, message, name[:80])

    def _fault(self, key: str, text: str) -> str | None:
        if not text or _INLINE.fullmatch(text):
            return None
        if web := _WEB.match(text):
            allowed = self._hosts & {"*", web[1].lower()}
            return None if allowed else "a URL is forwarded only if --forward-hosts lists its host"
        if text[:5].lower() == "file:":
            return None if self._files else "a file: URL is forwarded only with --forward-file-urls"
        bare = _IGNORED.sub("", text)
        named = key not in _NAMES and _FILE_NAME.search(bare[-16:])
        if named or _LOCATION_KEY.search(key[-16:]) or _LOCATION.search(bare):
            return "a path or an address of this kind is not forwarded"
        return None

    @asynccontextmanager
    async def audio(self, body: dict[str, Any], route: str = "speech") -> AsyncIterator[Response]:
        """Send the body as it came, with the served model in place of OpenAI's."""
        if OPENAI_MODEL.fullmatch(body.get("model") or "default"):
            body = {name: value for name, value in body.items() if name != "model"}
            body |= {"model": self.model} if self.model else {}
        data = await off_loop(lambda: json.dumps(body).encode())
        payload = aiohttp.BytesPayload(data, content_type="application/json")
        async with self._send("POST", f"audio/{route}", data=payload) as response:
            if not _AUDIO.fullmatch(kind := response.raw.content_type):
                raise self._service.error("sent something other than audio", kind)
            yield response

    async def change_voices(
        self, request: web.Request, route: str, form: aiohttp.Payload | None = None
    ) -> web.StreamResponse:
        async with self._send(request.method, f"audio/{route}", data=form) as response:
            self._listed_until = 0.0
            if response.raw.content_type == "text/html":
                raise self._service.error("sent a web page")
            return await self.relay(request, response)

    async def chunks(self, response: Response) -> AsyncGenerator[bytes, None]:
        size = goal = 0
        async for chunk in response.chunks():
            if (size := size + len(chunk)) > goal:
                response.progressed()
                goal = size + _PROGRESS
            yield chunk
        if not size and response.raw.method == "POST":  # a DELETE may have nothing to say
            raise self._service.error("sent an empty answer")

    async def relay(self, request: web.Request, response: Response) -> web.StreamResponse:
        given = response.raw.headers.items()
        headers = {name: value for name, value in given if name.lower().startswith(_RELAYED)}
        return await respond(request, headers, self.chunks(response))

    async def voices(self, fresh: bool) -> dict[str, Any] | None:
        """The service's listing, or None if it has none. An outage leaves the last one standing."""
        if fresh or time.monotonic() > self._listed_until:
            with suppress(OffhookError, TimeoutError):
                async with asyncio.timeout(_LISTING_WAIT), self._send("GET", "audio/voices") as got:
                    listing = await parse(await got.read(), "the listing")
                names = listing.get("voices")
                valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
                self._listing = listing if valid else None
            self._listed_until = time.monotonic() + _LISTING_KEPT
        return self._listing


def _strings(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each string that is not prose, with the nearest key."""
    if isinstance(value, str):
        if not _PROSE.fullmatch(key):
            yield key, value
    elif isinstance(value, list):
        for each in value:
            yield from _strings(key, each)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(name, each)
