"""Loads the engines that the settings ask for, checks them, and pairs them with fallbacks."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from offhook.agents.chat import ChatAgent
from offhook.agents.speech import SpeechAgent
from offhook.core.capabilities import capabilities_of
from offhook.core.chat import ChatModel
from offhook.core.errors import BackendError, OffhookError
from offhook.core.functions import invoke
from offhook.core.languages import language
from offhook.core.settings import Settings
from offhook.core.synthesizer import Synthesizer
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.directory import Directory
from offhook.engines.failover import Failover
from offhook.engines.fallback import (
    FallbackChat,
    FallbackRecogniser,
    FallbackSynthesizer,
    FallbackTranscriber,
)
from offhook.engines.loaded import LoadedEngines
from offhook.engines.metering import metered
from offhook.engines.spec import EngineSpec, Kind, engine_spec
from offhook.media import vad
from offhook.runtime.endpointing import built_in
from offhook.stt.utterances import streaming
from offhook.tts.text.script import Script

log = logging.getLogger(__name__)


@dataclass
class Engines(LoadedEngines):
    """Give any of them, and `load` creates the rest. Only those are checked, warmed and closed."""

    create: Callable[[EngineSpec, Workers], Awaitable[Any]] | None = None
    """In place of the registry's."""
    directory: Directory = field(default_factory=Directory, init=False)
    _chats: list[Any] = field(default_factory=list, init=False)
    _owned: AsyncExitStack = field(default_factory=AsyncExitStack, init=False)

    async def load(self, settings: Settings, chat_agents: Sequence[ChatAgent] = ()) -> None:
        kinds: list[Kind] = ["tts", "stt"] if settings.speech_only else ["llm", "tts", "stt"]
        for kind in kinds:  # so that a wrong name fails before any download
            for spec in _specs(settings, kind):
                registry.find(spec)
        if settings.speech_only:
            self._open_directory(settings)
        else:
            await self.load_chat(settings, chat_agents)
        await self.load_voice(settings)
        await self.load_recogniser(settings)
        self.directory.own |= {"llm": self.chat, "tts": self.synthesizer, "stt": self.recogniser}
        await invoke(vad.warm)
        await invoke(built_in.warm)
        await invoke(_warm_text_rules, settings.language)
        await self.warm(chat_agents)  # last, since this is the longest download
        if not _using_our_chat(chat_agents):  # it may never be loaded
            self.embedded -= sum(capabilities_of(chat).embedded for chat in self._chats)

    async def load_chat(self, settings: Settings, agents: Sequence[ChatAgent]) -> ChatModel:
        """The chat model, and the models that agents name. `warm` then loads an embedded one."""
        self._open_directory(settings)
        if settings.speech_model:
            spec = engine_spec(settings, "speech_model")
            self.directory.own["speech_model"] = await self._load([spec], None, Failover, [])
        chat: ChatModel = await self._load(
            _specs(settings, "llm"), self.chat, FallbackChat, self._chats
        )
        self.chat = self.directory.own["llm"] = chat
        await self.check_agents(settings, agents)
        return chat

    async def check_agents(self, settings: Settings, agents: Sequence[ChatAgent]) -> None:
        """Raise if these agents cannot be served."""
        await self._load_agents_models(settings, agents)
        using = _using_our_chat(agents)
        if using and all(a.tools for a in using) and not capabilities_of(self.chat).tools:
            raise OffhookError("the chat model cannot call tools; give another with --llm")

    async def warm(self, agents: Sequence[ChatAgent]) -> None:
        """Have the chat model read these agents' instructions before a caller is waiting."""
        if using := _using_our_chat(agents):
            for chat in self._chats:
                await _call_optional(chat, "warm", _openings(using))

    async def load_voice(self, settings: Settings) -> Synthesizer:
        specs = _specs(settings, "tts")
        if specs[0].provider == "openai" and not self.speech_service:
            self.speech_service = specs[0].service
            self._owned.push_async_callback(self.speech_service.aclose)
        voice: Synthesizer = await self._load(specs, self.synthesizer, FallbackSynthesizer, [])
        self.synthesizer = voice
        return voice

    async def load_recogniser(self, settings: Settings) -> Transcriber | None:
        created: list[Any] = []
        given = self.recogniser or (None if settings.deepgram else self.transcriber)
        engine = await self._load(_specs(settings, "stt"), given, _pair_recognisers, created)
        self.recogniser = streaming(engine)
        candidates = engine, self.transcriber, *created
        self.transcriber = next((each for each in candidates if hasattr(each, "transcribe")), None)
        return self.transcriber

    async def aclose(self) -> None:
        await self._owned.aclose()

    async def _load_agents_models(self, settings: Settings, agents: Sequence[ChatAgent]) -> None:
        """Those that agents name themselves, so that a wrong name or key stops the start."""
        checked: list[Any] = [*self.directory.own.values()]
        for agent in agents:
            wanted: object
            if isinstance(agent, SpeechAgent):
                if not (agent.speech_model or settings.speech_model):
                    raise OffhookError("a SpeechAgent needs a model, or --speech-model")
                model = await self.directory.get("speech_model", wanted := agent.speech_model)
            elif agent.model and agent.model != settings.llm:
                model = await self.directory.get("llm", wanted := agent.model)
            else:
                continue
            if isinstance(wanted, str) or registry.is_plugin(wanted):
                if model not in checked:
                    checked.append(model)
                    await _call_optional(model, "check")
                await _call_optional(model, "warm", _openings([agent]))

    async def _load(
        self,
        specs: list[EngineSpec],
        given: object,
        pair: Callable[[Any, Any], Failover[Any]],
        created: list[Any],
    ) -> Any:
        """An engine that fails its check is an error, unless the other of the pair can serve."""
        if given and getattr(specs[0].settings, specs[0].kind):
            raise OffhookError(f"{specs[0].flag} names an engine, but one was also given")
        kind = specs[0].kind
        if given:
            adapted = registry.adapted(kind, given)
            if adapted is not given:
                self._owned.push_async_callback(adapted.aclose)
            given = metered(adapted, kind, registry.plugin_name(given))
        for spec in specs[1:] if given else specs:
            create = self.create or registry.create
            engine = metered(
                await create(spec, self._share_workers(spec.settings)), kind, spec.name
            )
            self._owned.push_async_callback(_call_optional, engine, "aclose")
            self.embedded += capabilities_of(engine).embedded
            created.append(engine)
            if hasattr(engine, "reconnect") and not spec.is_fallback:
                self.services.append(engine)
            elif spec.provider == "openai" and not (spec.is_fallback or kind == "speech_model"):
                self.services.append(spec.service)
        primary = given or created[0]
        if len(specs) == 1:
            if not given:
                await _call_optional(primary, "check")
            return primary
        spare_fault, began = await _fault(created[-1]), time.monotonic()
        fault = None if given else await _fault(primary)
        if fault and spare_fault:
            raise BackendError("an engine and its fallback failed", f"{fault}, and {spare_fault}")
        both = pair(primary, created[-1])  # only now, since a check may learn capabilities
        self._owned.push_async_callback(both.aclose)
        if fault:
            both.failed(fault, began)
        if spare_fault:
            log.warning("%s", spare_fault)
        return both

    def _open_directory(self, settings: Settings) -> None:
        self.directory = Directory(settings, self._share_workers(settings), self.create)
        self._owned.push_async_callback(self.directory.aclose)

    def _share_workers(self, settings: Settings) -> Workers:
        if not self.workers:
            self.workers = Workers(settings.threads)
            self._owned.push_async_callback(invoke, self.workers.close)
        return self.workers


def _specs(settings: Settings, kind: Kind) -> list[EngineSpec]:
    """The engine's, and then its fallback's if it has one."""
    specs = [engine_spec(settings, kind)]
    if getattr(settings, f"{kind}_fallback"):
        specs.append(engine_spec(settings, kind, fallback=True))
    return specs


def _using_our_chat(agents: Sequence[ChatAgent]) -> list[ChatAgent]:
    return [each for each in agents if not (each.model or isinstance(each, SpeechAgent))]


def _openings(agents: Sequence[ChatAgent]) -> list[tuple[str, Any]]:
    return [(a.instructions, a.tools.known) for a in agents if isinstance(a.instructions, str)]


async def _call_optional(engine: object, method: str, *args: object) -> None:
    if function := getattr(engine, method, None):
        await function(*args)


async def _fault(engine: object) -> BackendError | None:
    try:
        await _call_optional(engine, "check")
    except BackendError as error:
        return error
    return None


def _pair_recognisers(primary: Any, fallback: Any) -> Failover[Any]:
    if hasattr(primary, "open") or hasattr(fallback, "open"):
        return FallbackRecogniser(streaming(primary), streaming(fallback))
    return FallbackTranscriber(primary, fallback)


def _warm_text_rules(code: str) -> None:
    """Their patterns are compiled on first use, which would otherwise delay the first reply."""
    script = Script(language(code), {})
    script.feed("That is $25 on 1/5, at 3:30.")
    script.flush()
