"""The one place that builds engines from settings. An embedded one is imported only if used."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from offhook.agents.chat import ChatAgent
from offhook.agents.endpoint import ChatEndpoint
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall
from offhook.core.functions import invoke
from offhook.core.recogniser import Recogniser
from offhook.core.service import Service
from offhook.core.synthesizer import Synthesizer
from offhook.core.workers import Workers
from offhook.media import vad
from offhook.settings import DEFAULT_RECOGNISER, DEFAULT_VOICE, Settings
from offhook.stt.endpoint import TranscriptionEndpoint
from offhook.stt.transcriber import Transcriber
from offhook.stt.utterances import Utterances
from offhook.tts.remote.endpoint import SpeechEndpoint
from offhook.tts.remote.request import RemoteVoice

if TYPE_CHECKING:
    from offhook.agents.embedded.model import EmbeddedChat

log = logging.getLogger(__name__)


@dataclass
class Engines:
    """Give any of them, and `load` builds the rest."""

    synthesizer: Synthesizer | None = None
    transcriber: Transcriber | None = None
    recogniser: Recogniser | None = None
    chat: ChatModel | None = None
    workers: Workers | None = None
    speech_service: Service | None = None
    """The service at `--tts-url`, for the requests that are forwarded whole."""
    _owned: AsyncExitStack = field(default_factory=AsyncExitStack, init=False)

    async def load(self, settings: Settings, chat_agents: Sequence[ChatAgent] = ()) -> None:
        """Load and warm. Unless a chat agent needs it, the embedded chat model loads on use."""
        workers = self._share_workers(settings)
        if not self.chat and settings.llm_url and not settings.speech_only:
            service = await self._service(
                "the chat service", settings.llm_url, settings.llm_key, settings.llm_model
            )
            self.chat = ChatEndpoint(service)
        await self.load_voice(settings)
        if not (self.recogniser or self.transcriber) and settings.stt_url:
            service = await self._service(
                "the transcription service", settings.stt_url, settings.stt_key, settings.stt_model
            )
            self.transcriber = TranscriptionEndpoint(service)
        if not (self.recogniser or self.transcriber):
            self.transcriber = await invoke(_whisper, settings, workers)
        if not self.recogniser and self.transcriber:
            self.recogniser = Utterances(self.transcriber)
        await invoke(vad.warm)
        if not self.chat and not settings.speech_only:
            self.chat = chat = _ChatOnDemand(settings, workers)
            for agent in chat_agents:
                if not agent.model:
                    await (await chat.model()).prime([agent.system])

    async def load_voice(self, settings: Settings) -> Synthesizer:
        if not self.synthesizer and settings.tts_url:
            self.speech_service = await self._service(
                "the speech service", settings.tts_url, settings.tts_key, settings.tts_model
            )
            voice = RemoteVoice(settings.voice, settings.tts_rate, settings.tts_options or {})
            self.synthesizer = SpeechEndpoint(self.speech_service, voice)
        if not self.synthesizer:
            self.synthesizer = await invoke(_piper, settings, self._share_workers(settings))
        assert self.synthesizer
        return self.synthesizer

    async def aclose(self) -> None:
        await self._owned.aclose()

    def _share_workers(self, settings: Settings) -> Workers:
        if not self.workers:
            self.workers = Workers(settings.threads)
            self._owned.push_async_callback(invoke, self.workers.close)
        return self.workers

    async def _service(
        self, name: str, url: str, key: SecretStr | None, model: str | None
    ) -> Service:
        service = Service(name, url, key.get_secret_value() if key else None, model)
        self._owned.push_async_callback(service.aclose)
        await service.check()
        return service


def _piper(settings: Settings, workers: Workers) -> Synthesizer:
    voice = settings.voice or DEFAULT_VOICE
    log.info("loading the voice %s", voice)
    from offhook.tts.piper.synthesizer import PiperSynthesizer

    return PiperSynthesizer(voice, workers, settings.device)


def _whisper(settings: Settings, workers: Workers) -> Transcriber:
    model = settings.stt_model or DEFAULT_RECOGNISER
    log.info("loading the recogniser %s", model)
    from offhook.stt.whisper import Whisper

    return Whisper(model, workers, settings.device)


def _embedded_chat(settings: Settings, workers: Workers) -> "EmbeddedChat":
    from offhook.agents.embedded.model import DEFAULT_MODEL, EmbeddedChat

    model = settings.llm_model or DEFAULT_MODEL
    log.info("loading the chat model %s", model)
    return EmbeddedChat(model, workers, settings.device)


class _ChatOnDemand:
    def __init__(self, settings: Settings, workers: Workers) -> None:
        self._arguments = (settings, workers)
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
