"""The voices and languages that clients may name, and the language by which a text is read."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from offhook.core.capabilities import Capabilities, capabilities_of
from offhook.core.languages import code_of
from offhook.core.languages.table import pairs
from offhook.core.settings import Settings
from offhook.engines.loaded import LoadedEngines
from offhook.http.errors import Refusal
from offhook.speech_api.custom_voices import described
from offhook.speech_api.forwarding import OPENAI_MODEL, Remote
from offhook.speech_api.http_io import off_loop
from offhook.tts.kokoro_voices import blend_of, language_of
from offhook.tts.piper.languages import NAME
from offhook.tts.voice_store import VoiceStore

_OPENAI_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
)
_PIPER_VOICE = re.compile(r"([a-z]{2,3})_([A-Z]{2})-\w+-\w+")
_CODES = pairs(  # the names that vLLM-Omni takes
    """english: en; spanish: es; french: fr; german: de; italian: it; portuguese: pt; russian: ru;
    chinese: zh; japanese: ja; korean: ko"""
)
_NAMES = _CODES | pairs(  # with the other languages that have a built-in voice
    """arabic: ar; bulgarian: bg; catalan: ca; czech: cs; welsh: cy; danish: da; greek: el;
    persian: fa; farsi: fa; finnish: fi; hindi: hi; hungarian: hu; indonesian: id; icelandic: is;
    georgian: ka; luxembourgish: lb; latvian: lv; malayalam: ml; nepali: ne; dutch: nl;
    norwegian: no; polish: pl; romanian: ro; slovak: sk; slovenian: sl; swedish: sv; swahili: sw;
    telugu: te; turkish: tr; ukrainian: uk; vietnamese: vi; mandarin: zh"""
)


class VoiceCatalog:
    """The engine's own voices, or the remote service's. Use it once the engines are loaded."""

    def __init__(self, engines: LoadedEngines, settings: Settings) -> None:
        self._engines = engines
        self._settings = settings
        self.store = VoiceStore(settings)

    @cached_property
    def remote(self) -> Remote | None:
        service = self._engines.speech_service
        return Remote(service, self._settings) if service else None

    @property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self._engines.synthesizer)

    def own(self) -> list[str]:
        return sorted({"default", *self.capabilities.voices}, key=str.lower)

    async def listing(self) -> dict[str, Any]:
        listed = self.remote and await self.remote.voices(fresh=True)
        if listed or self.remote:
            return listed or {"voices": ["default"], "uploaded_voices": []}
        stored = await off_loop(self.store.listed) if self.capabilities.embeddings else []
        return {
            "voices": sorted([*self.own(), *(voice.name for voice in stored)], key=str.lower),
            "uploaded_voices": list(map(described, stored)),
        }

    def is_built_in(self, name: str) -> bool:
        local = not self.remote and (
            _find(name, self.own()) or NAME.fullmatch(name) or blend_of(name)
        )
        return bool(local) or name.lower() == "default"

    async def resolve(self, name: str) -> str | None:
        """The engine's name for a client's voice, or None for its default.

        Only a listed name reaches an engine of ours, so no client chooses what it loads.
        """
        if name.lower() in ("", "default"):
            return None
        names, openai = self.own(), _OPENAI_VOICE.fullmatch(name.lower())
        if remote := self.remote:
            listing = await remote.voices(fresh=False)
            if listing and not (openai or _find(name, listing["voices"])):
                listing = await remote.voices(fresh=True)
            if not listing:  # the remote decides; OpenAI's names go only to OpenAI's models
                await remote.check({"voice": name})
                return None if openai and not OPENAI_MODEL.fullmatch(remote.model or "") else name
            names = listing["voices"]
        elif not _find(name, names) and await self._is_custom(name):
            return name
        if (listed := _find(name, names)) or openai:
            return listed
        raise Refusal(400, f"unknown voice {name!r}; the voices are {', '.join(names)}", "voice")

    async def _is_custom(self, name: str) -> bool:
        can = self.capabilities.embeddings
        return can and bool(blend_of(name) or await off_loop(self.store.has, name))

    def language(self, voice: str | None, asked: str | None) -> tuple[str | None, str]:
        """The language to tell the engine, and the one by which the text is read.

        A named voice speaks its own. An engine may fit its default voice to any other.
        """
        configured = configured_tag(self._settings)
        own = voice_tag(voice or self.capabilities.default_voice)
        if voice:
            spoken = own or configured
        else:
            spoken = (asked if self.capabilities.any_language else None) or configured or own
        language = reading_tag(code_of(spoken) or "en", asked, configured, own)
        return language if (asked or configured) else None, language


def asked_tag(language: str | None) -> str | None:
    """The tag for a client's name or tag. None leaves it to the server."""
    language = (language or "").strip()
    return None if language.lower() in ("", "auto") else _NAMES.get(language.lower(), language)


def remote_name(language: str) -> str:
    """`Spanish` for `es-MX`, since vLLM-Omni refuses a code."""
    code = code_of(language.strip())
    return next((name.title() for name in _CODES if _CODES[name] == code), language)


def configured_tag(settings: Settings) -> str | None:
    """The value of --language, if it was given."""
    return settings.language if "language" in settings.model_fields_set else None


def voice_tag(voice: str | None) -> str | None:
    """What the name of a local voice, or of its file, says that it speaks."""
    piper = _PIPER_VOICE.search(voice or "")
    return f"{piper[1]}-{piper[2]}" if piper else language_of(voice or "")


def reading_tag(*tags: str | None) -> str:
    """The first language given, with the first region that any of the tags gives to it."""
    given = [tag for tag in tags if tag] or ["en"]
    code = code_of(given[0])
    return next((tag for tag in given if code_of(tag) == code != tag.lower()), code)


def _find(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((n for n in names if n.lower() == name.lower()), None)
