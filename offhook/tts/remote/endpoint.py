"""A voice behind an OpenAI-style `/audio/speech`: one request a clause."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, NamedTuple

from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.engines.service import Refused, Response, Service
from offhook.engines.spec import EngineSpec
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.remote.body import HttpAnswer
from offhook.tts.remote.request import Layouts, RemoteVoice
from offhook.tts.remote.websocket import SpeechSocket

Request = dict[str, Any]

_WANTS_VOICE = re.compile(r"\bvoice\b")
_STREAM_FIELDS = ("stream", "stream_format")
_UNSUPPORTED = (400, 406, 415, 422, 501)  # the statuses with which a format may be refused


def create(spec: EngineSpec, workers: Workers) -> "SpeechEndpoint | SpeechSocket":
    voice = RemoteVoice(spec.voice, spec.settings.tts_rate, spec.setting("options") or {})
    over_websocket = (spec.url or "").startswith("ws")
    return (SpeechSocket if over_websocket else SpeechEndpoint)(spec.service, voice)


class SpeechEndpoint(ClauseVoice):
    def __init__(self, service: Service, voice: RemoteVoice | None = None) -> None:
        super().__init__(self._say, service.name)
        self._service = service
        self._voice = voice or RemoteVoice()
        self._route = SpeechRoute(service, self._post, self._voice.sample_rate)
        self._required: dict[str, str] = {}

    async def check(self) -> None:
        await self._service.check("audio/speech", {})

    async def aclose(self) -> None:
        await self._service.aclose()

    def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        # `stream_format` without `stream` means the same to every version of vLLM-Omni.
        streams = "audio" if self._voice.streams(options) else None
        fields = self._voice.fields(options, model=self._service.model, stream_format=streams)
        chosen = "response_format" in self._voice.extra
        return self._route.audio(fields | {"input": text}, as_given=chosen)

    @asynccontextmanager
    async def _post(self, request: Request) -> AsyncIterator[Response]:
        """OpenAI insists on a voice, and vLLM-Omni refuses OpenAI's: so name one only if told."""
        post, request = self._service.post, self._required | request
        async with AsyncExitStack() as stack:
            try:
                response = await stack.enter_async_context(post("audio/speech", json=request))
            except Refused as refusal:
                wants_voice = refusal.status in (400, 422) and _WANTS_VOICE.search(str(refusal))
                if "voice" in request or not wants_voice:
                    raise
                request = {"voice": "alloy"} | request
                response = await stack.enter_async_context(post("audio/speech", json=request))
                self._required = {"voice": "alloy"}
            yield response


class _Form(NamedTuple):
    format: str
    streamed: bool

    def of(self, request: Request) -> Request:
        kept = {k: request[k] for k in request if self.streamed or k not in _STREAM_FIELDS}
        return kept | {"response_format": self.format}


class SpeechRoute:
    """Asks for WAV, which states its rate, and remembers what the service refuses.

    A service that streams only `pcm` is first asked for one whole WAV file, to learn the rate.
    """

    def __init__(
        self,
        service: Service,
        post: Callable[[Request], AbstractAsyncContextManager[Response]],
        sample_rate: int | None,
    ) -> None:
        self._service = service
        self._post = post
        self._layouts = Layouts(service.name, sample_rate)
        self._takes: dict[_Form, bool] = {}

    async def audio(self, request: Request, as_given: bool = False) -> AsyncGenerator[Piece, None]:
        async with AsyncExitStack() as stack:
            if as_given:
                response = await stack.enter_async_context(self._post(request))
            else:
                request, response = await self._negotiate(stack, request)
            pieces = HttpAnswer(self._service, request, response, self._layouts).pieces()
            async for piece in await stack.enter_async_context(aclosing(pieces)):
                yield piece

    async def _negotiate(self, stack: AsyncExitStack, request: Request) -> tuple[Request, Response]:
        forms, refused = self._forms(request), list[_Form]()
        while True:
            form = forms.pop(0)
            try:
                response = await stack.enter_async_context(self._post(asked := form.of(request)))
            except Refused as refusal:
                if self._takes.get(form) or refusal.status not in _UNSUPPORTED or not forms:
                    raise
                refused.append(form)
            else:  # only now is it clear that the form was at fault, and not the rest
                self._takes = dict.fromkeys(refused, False) | self._takes | {form: True}
                return asked, response

    def _forms(self, request: Request) -> list[_Form]:
        streamed = any(map(request.get, _STREAM_FIELDS))
        whole, raw = _Form("wav", False), _Form("pcm", streamed)
        others = [whole, raw] if self._layouts.unknown(request) else [raw, whole]
        forms = dict.fromkeys([_Form("wav", streamed), *others])
        return [form for form in forms if self._takes.get(form, True)] or list(forms)
