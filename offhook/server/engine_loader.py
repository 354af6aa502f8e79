"""The one place that builds engines from settings. An embedded one is imported only if used."""

import asyncio
import functools
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from offhook.agents.chat import ChatAgent
from offhook.core.capabilities import Capabilities
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.errors import BackendError, OffhookError
from offhook.core.functions import invoke
from offhook.core.languages import language
from offhook.core.recogniser import Recogniser
from offhook.core.settings import DEFAULT_RECOGNISER, Settings, secret
from offhook.core.synthesizer import Synthesizer
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.engines.failover import Failover
from offhook.engines.loaded import LoadedEngines
from offhook.engines.service import Service
from offhook.llm.endpoint import ChatEndpoint
from offhook.llm.fallback import FallbackChat
from offhook.media import vad
from offhook.stt.endpoint import TranscriptionEndpoint
from offhook.stt.fallback import FallbackRecogniser, FallbackTranscriber
from offhook.stt.utterances import Utterances
from offhook.tts.fallback import FallbackVoice
from offhook.tts.remote.endpoint import SpeechEndpoint
from offhook.tts.remote.request import RemoteVoice
from offhook.tts.remote.websocket import SpeechSocket
from offhook.tts.text.script import Script

if TYPE_CHECKING:
    from offhook.llm.embedded.model import EmbeddedChat

log = logging.getLogger(__name__)

_AUDIO_ROUTES = {"tts": "audio/speech", "stt": "audio/transcriptions"}


@dataclass(frozen=True)
class _Source:
    """Where an engine comes from. With no URL it is the embedded one."""

    name: str
    url: str | None
    key: str
    model: str | None
    timeout: float
    voice: str | None
    prefix: str
    """Of its settings, such as `llm_fallback`."""


def _sources(settings: Settings, kind: str, name: str) -> tuple[_Source, _Source | None]:
    """The source given by the flags `--KIND-*`, and that of `--KIND-fallback-*`."""

    def source(name: str, url: str | None, prefix: str, voice: str | None) -> _Source:
        key, model = getattr(settings, f"{prefix}_key"), getattr(settings, f"{prefix}_model")
        timeout = getattr(settings, f"{kind}_timeout")
        return _Source(name, url, secret(key), model, timeout, voice, prefix)

    primary = source(f"the {name} service", getattr(settings, f"{kind}_url"), kind, settings.voice)
    if not (fallback := getattr(settings, f"{kind}_fallback")):
        return primary, None
    url, voice = None if fallback == "embedded" else fallback, settings.tts_fallback_voice
    return primary, source(f"the fallback {name} service", url, f"{kind}_fallback", voice)


@dataclass
class Engines(LoadedEngines):
    """Give any of them, and `load` builds the rest."""

    _owned: AsyncExitStack = field(default_factory=AsyncExitStack, init=False)
    _services: dict[_Source, Service] = field(default_factory=dict, init=False)
    _checks: dict[_Source, Callable[[], Awaitable[object]]] = field(
        default_factory=dict, init=False
    )

    async def load(self, settings: Settings, chat_agents: Sequence[ChatAgent] = ()) -> None:
        """Load and warm. Unless a chat agent needs it, the embedded chat model loads on use."""
        self._share_workers(settings)
        embedded = [] if settings.speech_only else await self._load_chat(settings)
        using = [agent for agent in chat_agents if not agent.model]
        if self.chat in embedded and using and all(agent.tools for agent in using):
            raise OffhookError("the embedded chat model cannot call tools; give --llm-url")
        await self.load_voice(settings)
        await self.load_recogniser(settings)
        await invoke(vad.warm)
        await invoke(_warm_text_rules, settings.language)
        for chat in embedded:  # last, so that a wrong flag fails before the longest download
            self.embedded += bool(using)
            for agent in using:
                model = await chat.model()
                if isinstance(agent.instructions, str):
                    await model.prime([{"role": "system", "content": agent.instructions}])

    async def load_voice(self, settings: Settings) -> Synthesizer:
        primary, fallback = _sources(settings, "tts", "speech")
        self.speech_service = self.speech_service or self._service(primary, settings)
        voice = self.synthesizer or await self._voice(primary, settings, settings.tts_options)
        failover = None
        if fallback:
            voice = FallbackVoice(voice, await self._voice(fallback, settings, None))
            failover = self.speech_failover = voice.failover
        await self._check(primary, fallback, failover)
        self.synthesizer = voice
        return voice

    async def aclose(self) -> None:
        await self._owned.aclose()

    async def _voice(
        self, source: _Source, settings: Settings, extra: dict[str, Any] | None
    ) -> Synthesizer:
        if not (source.url and (service := self._service(source, settings))):
            self.embedded += 1
            voice: Synthesizer = await invoke(
                _piper, source, self._share_workers(settings), settings
            )
            return voice
        remote = RemoteVoice(source.voice, settings.tts_rate, extra or {})
        if not source.url.startswith("ws"):
            return SpeechEndpoint(service, remote)
        socket = SpeechSocket(service, remote)
        self._owned.push_async_callback(socket.aclose)
        return socket

    async def load_recogniser(self, settings: Settings) -> Transcriber | None:
        async def transcriber(source: _Source) -> Transcriber:
            if service := self._service(source, settings):
                return TranscriptionEndpoint(service)
            self.embedded += 1
            whisper: Transcriber = await invoke(_whisper, source, workers, settings)
            return whisper

        workers, failover = self._share_workers(settings), None
        primary, fallback = _sources(settings, "stt", "transcription")
        if settings.deepgram and not self.recogniser:
            self.recogniser = await invoke(_deepgram, primary)
        if not (self.recogniser or self.transcriber):
            self.transcriber = await transcriber(primary)
        if fallback:
            spare = await transcriber(fallback)
            if self.recogniser:
                self.recogniser = FallbackRecogniser(self.recogniser, Utterances(spare))
                self.transcriber, failover = self.transcriber or spare, self.recogniser.failover
            elif self.transcriber:
                self.transcriber = FallbackTranscriber(self.transcriber, spare)
                failover = self.transcriber.failover
        await self._check(primary, fallback, failover)
        if not self.recogniser and self.transcriber:
            self.recogniser = Utterances(self.transcriber)
        return self.transcriber

    async def _load_chat(self, settings: Settings) -> list["_ChatOnDemand"]:
        """Returns the embedded models among them, not yet loaded."""

        def model(source: _Source) -> ChatModel:
            if service := self._service(source, settings):
                options = getattr(settings, f"{source.prefix}_options")
                endpoint = ChatEndpoint(service, options, patient=source is (fallback or primary))
                self._checks[source] = endpoint.check
                return endpoint
            embedded.append(_ChatOnDemand(source, self._share_workers(settings), settings))
            return embedded[-1]

        embedded: list[_ChatOnDemand] = []
        primary, fallback = _sources(settings, "llm", "chat")
        self.chat, failover = self.chat or model(primary), None
        if fallback:
            self.chat = FallbackChat(self.chat, model(fallback))
            failover = self.chat.failover
        await self._check(primary, fallback, failover)
        return embedded

    def _service(self, source: _Source, settings: Settings) -> Service | None:
        if source.url and source not in self._services:
            url = re.sub(r"^ws(s?://.*?)(/audio/speech/stream/?)?(\?.*)?$", r"http\1\3", source.url)
            headers = getattr(settings, f"{source.prefix}_headers", None) or {}
            service = self._services[source] = Service(
                source.name,
                url,
                source.key,
                source.model,
                source.timeout,
                settings.stall_timeout,
                headers={name: secret(value) for name, value in headers.items()},
                proxy=secret(getattr(settings, f"{source.prefix}_proxy", None)),
            )
            if route := _AUDIO_ROUTES.get(source.prefix.removesuffix("_fallback")):
                # With nothing in it, a request is refused for its key or else as incomplete.
                self._checks[source] = functools.partial(service.check, route, {})
            self._owned.push_async_callback(service.aclose)
        return self._services.get(source)

    async def _check(
        self, primary: _Source, fallback: _Source | None, failover: Failover | None
    ) -> None:
        """A service that does not answer is an error, unless the other of the pair can serve."""

        async def fault(source: _Source | None) -> BackendError | None:
            try:
                if source in self._checks:
                    await self._checks[source]()
            except BackendError as error:
                return error
            return None

        if failover:
            self._owned.push_async_callback(failover.aclose)
        began = time.monotonic()
        if (first := await fault(primary)) and failover:
            failover.failed(first, began)
        second = await fault(fallback)
        if first and (second or not failover):
            raise BackendError(f"{first}, and {second}") if second else first
        if second:
            log.warning("%s", second)

    def _share_workers(self, settings: Settings) -> Workers:
        if not self.workers:
            self.workers = Workers(settings.threads)
            self._owned.push_async_callback(invoke, self.workers.close)
        return self.workers


def _warm_text_rules(code: str) -> None:
    """Their patterns are compiled on first use, which would otherwise delay the first reply."""
    script = Script(language(code), {})
    script.feed("That is $25 on 1/5, at 3:30.")
    script.flush()


def _piper(source: _Source, workers: Workers, settings: Settings) -> Synthesizer:
    from offhook.tts.piper.synthesizer import PiperSynthesizer

    return PiperSynthesizer(source.voice, workers, settings.device, language=settings.language)


def _whisper(source: _Source, workers: Workers, settings: Settings) -> Transcriber:
    model = source.model or DEFAULT_RECOGNISER
    log.info("loading the recogniser %s", model)
    from offhook.stt.whisper import Whisper

    return Whisper(model, workers, settings.device)


def _deepgram(source: _Source) -> Recogniser:
    if not (source.key or source.url):
        raise OffhookError("--deepgram needs its key in --stt-key")
    try:
        from offhook.stt.deepgram import URL, Deepgram
    except ModuleNotFoundError:
        how = "in offhook's folder, run pip install '.[deepgram]'"
        raise OffhookError(f"--deepgram needs its SDK; {how}") from None
    url = re.sub("^ws", "http", source.url or URL)
    service = Service("Deepgram", url, source.key, source.model, source.timeout)
    return Deepgram(service, url, source.key or "none")


def _embedded_chat(source: _Source, workers: Workers, settings: Settings) -> "EmbeddedChat":
    from offhook.llm.embedded.model import DEFAULT_MODEL, EmbeddedChat

    model = source.model or DEFAULT_MODEL
    log.info("loading the chat model %s", model)
    return EmbeddedChat(model, workers, settings.device)


class _ChatOnDemand:
    calls_tools = False
    capabilities = Capabilities(tools=False)

    def __init__(self, source: _Source, workers: Workers, settings: Settings) -> None:
        self._arguments = (source, workers, settings)
        self._loading: asyncio.Future[EmbeddedChat] | None = None

    async def model(self) -> "EmbeddedChat":
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = asyncio.ensure_future(invoke(_embedded_chat, *self._arguments))
        return await asyncio.shield(self._loading)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        async with aclosing((await self.model()).stream(messages, tools)) as stream:
            async for item in stream:
                yield item
