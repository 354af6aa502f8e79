"""Decides who serves a request, in which voice, and which of its fields go unused."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from offhook.core.languages import code_of
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.media.containers import Format
from offhook.signaling.http import Refusal
from offhook.signaling.speech import limits
from offhook.signaling.speech.models import Speech
from offhook.signaling.speech.remote import OPENAI_MODEL, Remote
from offhook.signaling.switchboard import Switchboard
from offhook.tts.fallback import FallbackVoice

PCM_RATE = 24_000

_KNOWN_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
_OPENAI_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
)
_PIPER_VOICE = re.compile(r"([a-z]{2,3})_[A-Z]{2}-\w+-\w+")
_LANGUAGES = {
    **{"english": "en", "spanish": "es", "french": "fr", "german": "de", "italian": "it"},
    **{"portuguese": "pt", "russian": "ru", "chinese": "zh", "japanese": "ja", "korean": "ko"},
}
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
    rate: int
    """Of raw PCM whose rate the remote does not state."""


Plan = Local | Forwarded


class Planner:
    def __init__(self, board: Switchboard) -> None:
        self.board = board
        self.in_progress = 0

    @contextmanager
    def admit(self) -> Iterator[None]:
        self.board.check_open()
        settings = self.board.settings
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
        service = self.board.engines.speech_service
        return Remote(service, self.board.settings.forward_file_urls) if service else None

    @property
    def _engine(self) -> Synthesizer | None:
        """The one whose voices are served. A fallback only stands in for it."""
        synthesizer = self.board.engines.synthesizer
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
        language = self._language(voice)
        asked = (speech.language or "auto").strip().lower()
        if asked != "auto" and code_of(_LANGUAGES.get(asked, asked)) != language:
            unused.append("language")
        if (remote := self.remote) and (beyond or unused):
            await remote.check(body)  # the client's own fields: --tts-options may name a file
            body = body | {"response_format": speech.format}
            if voice is None:
                body = {name: body[name] for name in body if name not in ("voice", "speaker")}
                body = body if beyond else self._default_voice() | body
            stated = speech.sample_rate or self.board.settings.tts_rate
            return Forwarded(remote, body, speech.format, stated)

        served = (*self._own_voices(), remote and remote.model)
        if speech.model and not (OPENAI_MODEL.fullmatch(speech.model) or speech.model in served):
            unused.append("model")
        options = VoiceOptions(
            voice, language, speech.speed or 1.0, speech.seed, self._first_window(speech)
        )
        rate = speech.sample_rate or (PCM_RATE if speech.format == "pcm" else None)
        synthesizer = self.board.engines.synthesizer
        assert synthesizer
        return Local(
            synthesizer, options, speech.format, rate, bool(speech.word_timestamps), unused
        )

    def _default_voice(self) -> dict[str, Any]:
        """The fields that make the remote speak as it does in calls."""
        fields = {"voice": self.board.settings.voice, **(self.board.settings.tts_options or {})}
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
                return None if openai and not OPENAI_MODEL.fullmatch(remote.model or "") else name
            names = listing["voices"]
        if (listed := _find(name, names)) or openai:
            return listed
        raise Refusal(400, f"unknown voice {name!r}; the voices are {', '.join(names)}", "voice")

    def _language(self, voice: str | None) -> str:
        """The language that a voice speaks, by which its text is read."""
        name = voice or getattr(self._engine, "default", None)
        piper = _PIPER_VOICE.fullmatch(str(name))
        return piper[1] if piper else code_of(self.board.settings.language)

    def _first_window(self, speech: Speech) -> int | None:
        asked, workers = speech.initial_codec_chunk_frames, self.board.engines.workers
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
