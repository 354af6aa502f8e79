"""Decides who serves a request, in which voice, and which of its fields go unused."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from offhook.core.errors import BackendError
from offhook.core.languages import code_of
from offhook.core.settings import Settings
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.engines.loaded import LoadedEngines
from offhook.http.errors import Refusal
from offhook.speech_api.custom_voices import embedding_of, inline_reference
from offhook.speech_api.dialogue import partner
from offhook.speech_api.forwarding import OPENAI_MODEL, Remote
from offhook.speech_api.http_io import is_the_clients_fault, off_loop, refusal
from offhook.speech_api.limits import Limits
from offhook.speech_api.schemas import Speech
from offhook.speech_api.voices import VoiceCatalog, asked_tag, remote_name
from offhook.tts.local import NEEDS_POCKET

T = TypeVar("T")

PCM_SAMPLE_RATE = 24_000

_BEYOND = {  # the fields that ask for more than a plain voice, and the capability that serves each
    "ref_audio": "cloning",
    "ref_audio_2": "cloning",
    "ref_text": "cloning",
    "speaker_embedding": "embeddings",
    "x_vector_only_mode": "embeddings",
    "voice_2": "two speakers",
    "ambient_sound": "ambient sound",
    "duration_seconds": "ambient sound",
}
_TASKS = {"Base": "embeddings", "VoiceDesign": "voice design"}
_IN_WORDS = {"cloning": "voice cloning", "embeddings": "speaker embeddings"}
_HINTS = ("instructions", "max_new_tokens", "non_streaming_mode", "extra_params")
_FULL_WINDOW = 64  # frames
_LONGEST_WINDOW = 172  # two seconds


class Admission(Protocol):
    """The server's word on whether work is taken, and on how much its client may be told."""

    @property
    def closed(self) -> str | None:
        """Why no work is taken, or None when it is."""

    @property
    def debug_errors(self) -> bool: ...

    def check_open(self) -> None:
        """Raise a `Refusal` until the engines are loaded, and once a drain has begun."""


@dataclass(frozen=True)
class Plan:
    synthesizer: Synthesizer
    options: VoiceOptions
    language: str
    """The tag by which the text is read."""
    request: Speech = field(default_factory=Speech)
    sample_rate: int | None = None
    """None is the voice's own."""
    unused: Sequence[str] = ()
    remote: Remote | None = None
    """If there is one, it is sent `body`, and the synthesizer is not used."""
    body: dict[str, Any] = field(default_factory=dict)
    fallback: "Plan | None" = None
    """Serves the request, less its hints, if the remote fails."""
    speakers: "Sequence[Plan | None]" = ()
    """Of `[S1]` and `[S2]`, where this server's own voices speak."""
    speaker: int = 1
    """The one who is speaking as the text begins."""

    @property
    def speed(self) -> float:
        return float(self.body.get("speed") or self.options.speed)


@dataclass
class Planner:
    engines: LoadedEngines
    settings: Settings
    admission: Admission
    limits: Limits
    voices: VoiceCatalog

    def refusal(self, error: Exception) -> Refusal:
        return refusal(error, self.admission.debug_errors)

    def remote_for(self, what: str, param: str | None) -> Remote:
        if remote := self.voices.remote:
            return remote
        advice = "start offhook with --tts-url set to a server whose model can, such as vLLM-Omni"
        message = f"this server's voice cannot do {what}; {advice}"
        raise Refusal(400, f"{param}: {message}" if param else message, param)

    def remote_unless(self, ability: str, param: str, what: str = "") -> Remote | None:
        """None if this server's own voices have the ability, and nobody else is to be asked."""
        can = self.voices.capabilities
        if not self.voices.remote and can.embeddings:
            if getattr(can, ability, ability == "two speakers"):
                return None
            if ability == "cloning":
                raise Refusal(400, f"{param}: {NEEDS_POCKET}", param)
        return self.remote_for(what or _IN_WORDS.get(ability, ability), param)

    async def plan(self, speech: Speech, body: dict[str, Any]) -> Plan:
        """`speech` is `body`, validated."""
        beyond = {name: what for name, what in _BEYOND.items() if getattr(speech, name)}
        if speech.task_type in _TASKS:
            beyond["task_type"] = _TASKS[speech.task_type]
        for name, ability in beyond.items():
            self.remote_unless(ability, name)
        unused = [name for name in _HINTS if getattr(speech, name) not in (None, "", {})]
        voice = await self.voices.resolve(speech.voice_name)
        asked = asked_tag(speech.language)
        told, language = self.voices.language(voice, asked)
        if asked and code_of(asked) != code_of(language):
            unused.append("language")
        remote, hinted = self.voices.remote, bool(unused)
        served = (*self.voices.own(), remote and remote.model)
        if speech.model and not (OPENAI_MODEL.fullmatch(speech.model) or speech.model in served):
            unused.append("model")
        first_window = self._first_window(speech)
        options = VoiceOptions(voice, told, speech.speed or 1.0, speech.seed, first_window)
        sample_rate = speech.sample_rate or (PCM_SAMPLE_RATE if speech.format == "pcm" else None)
        assert self.engines.synthesizer
        local = Plan(self.engines.synthesizer, options, language, speech, sample_rate, unused)
        if not remote and self.voices.capabilities.embeddings:
            return await self._with_own_voices(local, speech, asked)
        if not (remote and (beyond or hinted)):
            return local

        await remote.check(body)  # the client's own fields: --tts-options may name a file
        if speech.language:
            body = body | {"language": remote_name(speech.language)}
        if voice is None:
            body = {name: body[name] for name in body if name not in ("voice", "speaker")}
            body = body if beyond else self._default_voice() | body
        body = body | {"response_format": speech.format}
        forwarded = replace(local, remote=remote, body=body, language=asked or language, unused=())
        return forwarded if beyond or voice else replace(forwarded, fallback=local)

    async def serve(self, plan: Plan, attempt: Callable[[Plan], Awaitable[T]]) -> T:
        """Run `attempt`, and again with the fallback plan if it raises `BackendError`."""
        failover = self.engines.speech_failover
        if not (plan.fallback and failover):
            return await attempt(plan)
        if failover.usable():
            began = time.monotonic()
            try:
                return await attempt(plan)
            except BackendError as error:
                if is_the_clients_fault(error):
                    raise
                failover.failed(error, began)
        return await attempt(plan.fallback)

    async def _with_own_voices(self, plan: Plan, speech: Speech, asked: str | None) -> Plan:
        """With the voices that the request brings, and one for a second speaker."""

        async def cloned(options: VoiceOptions, param: str) -> VoiceOptions:
            if not (given := getattr(speech, param)):
                return options
            return replace(options, reference=await off_loop(inline_reference, given, param))

        first, unused = await cloned(plan.options, "ref_audio"), list(plan.unused)
        if speech.speaker_embedding:
            first = replace(first, embedding=embedding_of(speech.speaker_embedding))
        unused += ["ref_text"] * bool(speech.ref_text)
        if first.reference:
            unused += ["speed"] * (first.speed != 1) + ["seed"] * (first.seed is not None)
        name = await self.voices.resolve(speech.voice_2) if speech.voice_2 else None
        if not (speech.voice_2 or speech.ref_audio_2) and code_of(plan.language) == "en":
            name = partner(first.voice or self.voices.capabilities.default_voice)
        told, language = self.voices.language(name, asked)
        second = await cloned(replace(plan.options, voice=name, language=told), "ref_audio_2")
        plan = replace(plan, options=first, unused=unused)
        has_second = name or speech.voice_2 or speech.ref_audio_2
        other = replace(plan, options=second, language=language) if has_second else None
        return replace(plan, speakers=(plan, other))

    def _default_voice(self) -> dict[str, Any]:
        """The fields that make the remote speak as it does in calls."""
        fields = {"voice": self.settings.voice, **(self.settings.tts_options or {})}
        delivery = ("stream", "stream_format", "word_timestamps")
        return {k: value for k, value in fields.items() if value is not None and k not in delivery}

    def _first_window(self, speech: Speech) -> int | None:
        asked, workers = speech.initial_codec_chunk_frames, self.engines.workers
        if not self.voices.capabilities.first_window:
            return asked
        if asked is not None:
            return min(asked or _FULL_WINDOW, _LONGEST_WINDOW)
        if speech.seed is not None or not workers:  # where windows fall shows in the last bit
            return None
        # The second window waits its turn, so the longer the queue, the more the first must hold.
        rounds = workers.backlog // workers.count
        return min(_FULL_WINDOW, 16 + 16 * rounds) if rounds else None
