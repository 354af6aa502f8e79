"""Decides who serves a request, in which voice, and which of its fields go unused."""

import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar, runtime_checkable

from offhook.core.errors import BackendError
from offhook.core.languages import code_of
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.http.handlers import Refusal
from offhook.media.files import Format
from offhook.server.call_manager import CallManager
from offhook.speech_api import languages, limits, wire
from offhook.speech_api.models import Speech
from offhook.speech_api.remote import OPENAI_MODEL, Remote
from offhook.tts.fallback import FallbackVoice

T = TypeVar("T")

PCM_RATE = 24_000

_KNOWN_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
_OPENAI_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
)
_BEYOND = {
    "ref_audio": "voice cloning",
    "ref_text": "voice cloning",
    "speaker_embedding": "speaker embeddings",
    "x_vector_only_mode": "speaker embeddings",
    "ref_audio_2": "two speakers",
    "ambient_sound": "ambient sound",
    "duration_seconds": "ambient sound",
}
_TASKS = {"Base": "voice cloning", "VoiceDesign": "voice design"}
_HINTS = ("instructions", "max_new_tokens", "non_streaming_mode", "extra_params")
_FULL_WINDOW = 64  # frames
_LONGEST_WINDOW = 172  # two seconds


@runtime_checkable
class _Embedded(Protocol):
    """Our own voice, in this process or in a pool."""

    default: str
    voices: Sequence[str]


@dataclass(frozen=True)
class Local:
    """Served by the synthesizer that calls use."""

    synthesizer: Synthesizer
    options: VoiceOptions
    language: str
    """The tag by which the text is read."""
    format: Format
    rate: int | None
    """None is the voice's own."""
    words: bool
    unused: Sequence[str]


@dataclass(frozen=True)
class Forwarded:
    remote: Remote
    body: dict[str, Any]
    format: Format
    rate: int | None
    """Of `pcm`, which is converted here. None is the voice's own."""
    language: str
    words: bool
    spare: Local | None = None
    """Serves it, less its hints, if the remote fails."""
    unused: Sequence[str] = ()


Plan = Local | Forwarded


class Planner:
    def __init__(self, manager: CallManager) -> None:
        self.manager = manager
        self.in_progress = 0

    @contextmanager
    def admit(self) -> Iterator[None]:
        self.manager.check_open()
        settings = self.manager.settings
        most = settings.max_calls if settings.speech_only else limits.IN_PROGRESS
        if self.in_progress >= most:
            raise Refusal(503, f"the server is full: it takes {most} speech requests")
        self.in_progress += 1
        try:
            yield
        finally:
            self.in_progress -= 1

    @cached_property
    def remote(self) -> Remote | None:
        """First asked for once the engines are loaded, since `admit` refuses until then."""
        service = self.manager.engines.speech_service
        return Remote(service, self.manager.settings) if service else None

    def refusal(self, error: Exception) -> Refusal:
        return wire.refusal(error, self.manager.debug_errors)

    @property
    def _engine(self) -> Synthesizer | None:
        """The one whose voices are served. A fallback only stands in for it."""
        synthesizer = self.manager.engines.synthesizer
        return synthesizer.primary if isinstance(synthesizer, FallbackVoice) else synthesizer

    def remote_for(self, what: str, param: str | None) -> Remote:
        if remote := self.remote:
            return remote
        raise Refusal(
            400,
            f"{f'{param}: ' if param else ''}this server's voice cannot do {what}; start offhook "
            "with --tts-url set to a server whose model can, such as vLLM-Omni",
            param,
        )

    async def listing(self) -> dict[str, Any]:
        if remote := self.remote:
            return await remote.voices(fresh=True) or {"voices": ["default"], "uploaded_voices": []}
        return {"voices": self._own_voices(), "uploaded_voices": []}

    async def plan(self, speech: Speech, body: dict[str, Any]) -> Plan:
        """`speech` is `body`, validated."""
        beyond = {name: what for name, what in _BEYOND.items() if getattr(speech, name)}
        if speech.task_type in _TASKS:
            beyond["task_type"] = _TASKS[speech.task_type]
        for name, what in beyond.items():
            self.remote_for(what, name)
        unused = [name for name in _HINTS if getattr(speech, name) not in (None, "", {})]
        voice = await self.voice(speech.voice_name)
        told, language = self._language(voice, asked := languages.asked_tag(speech.language))
        if asked and code_of(asked) != code_of(language):
            unused.append("language")
        remote, hinted = self.remote, bool(unused)
        served = (*self._own_voices(), remote and remote.model)
        if speech.model and not (OPENAI_MODEL.fullmatch(speech.model) or speech.model in served):
            unused.append("model")
        options = VoiceOptions(
            voice, told, speech.speed or 1.0, speech.seed, self._first_window(speech)
        )
        rate = speech.sample_rate or (PCM_RATE if speech.format == "pcm" else None)
        synthesizer, words = self.manager.engines.synthesizer, bool(speech.word_timestamps)
        assert synthesizer
        local = Local(synthesizer, options, language, speech.format, rate, words, unused)
        if not (remote and (beyond or hinted)):
            return local

        await remote.check(body)  # the client's own fields: --tts-options may name a file
        if speech.language:
            body = body | {"language": languages.remote_name(speech.language)}
        if voice is None:
            body = {name: body[name] for name in body if name not in ("voice", "speaker")}
            body = body if beyond else self._default_voice() | body
        body = body | {"response_format": speech.format}
        spare = None if beyond or voice else local
        return Forwarded(remote, body, speech.format, rate, asked or language, words, spare)

    async def serve(self, plan: Plan, attempt: Callable[[Plan], Awaitable[T]]) -> T:
        """Run `attempt`, and again with the spare plan if it raises `BackendError`."""
        voice = self.manager.engines.synthesizer
        if not (isinstance(plan, Forwarded) and plan.spare and isinstance(voice, FallbackVoice)):
            return await attempt(plan)
        if voice.failover.usable():
            began = time.monotonic()
            try:
                return await attempt(plan)
            except BackendError as error:
                if wire.is_the_clients_fault(error):
                    raise
                voice.failover.failed(error, began)
        return await attempt(plan.spare)

    def _default_voice(self) -> dict[str, Any]:
        """The fields that make the remote speak as it does in calls."""
        fields = {"voice": self.manager.settings.voice, **(self.manager.settings.tts_options or {})}
        delivery = ("stream", "stream_format", "word_timestamps")
        return {k: value for k, value in fields.items() if value is not None and k not in delivery}

    def _own_voices(self) -> list[str]:
        known = _KNOWN_VOICES if isinstance(self._engine, _Embedded) else ()
        return sorted({"default", *getattr(self._engine, "voices", ()), *known}, key=str.lower)

    async def voice(self, name: str) -> str | None:
        """Only a listed name reaches an engine of ours, so no client chooses what it loads."""
        if name.lower() in ("", "default"):
            return None
        names, openai = self._own_voices(), _OPENAI_VOICE.fullmatch(name.lower())
        if remote := self.remote:
            listing = await remote.voices(fresh=False)
            if listing and not (openai or _find(name, listing["voices"])):
                listing = await remote.voices(fresh=True)
            if not listing:  # the remote decides; OpenAI's names go only to OpenAI's models
                await remote.check({"voice": name})
                return None if openai and not OPENAI_MODEL.fullmatch(remote.model or "") else name
            names = listing["voices"]
        if (listed := _find(name, names)) or openai:
            return listed
        raise Refusal(400, f"unknown voice {name!r}; the voices are {', '.join(names)}", "voice")

    def _language(self, voice: str | None, asked: str | None) -> tuple[str | None, str]:
        """The language to tell the engine, and the one by which the text is read.

        A named voice speaks its own. Our engine fits its default voice to any other.
        """
        configured = languages.configured_tag(self.manager.settings)
        own = languages.voice_tag(voice or getattr(self._engine, "default", None))
        if voice:
            spoken = own or configured
        else:
            spoken = (asked if isinstance(self._engine, _Embedded) else None) or configured or own
        language = languages.reading_tag(code_of(spoken) or "en", asked, configured, own)
        return language if (asked or configured) else None, language

    def _first_window(self, speech: Speech) -> int | None:
        asked, workers = speech.initial_codec_chunk_frames, self.manager.engines.workers
        if not isinstance(self._engine, _Embedded):
            return asked
        if asked is not None:
            return min(asked or _FULL_WINDOW, _LONGEST_WINDOW)
        if speech.seed is not None or not workers:  # where windows fall shows in the last bit
            return None
        # The second window waits its turn, so the longer the queue, the more the first must hold.
        rounds = workers.waiting // workers.count
        return min(_FULL_WINDOW, 16 + 16 * rounds) if rounds else None


def _find(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((n for n in names if n.lower() == name.lower()), None)
