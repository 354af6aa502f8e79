"""The voices that clients may name: the engine's own, or those of the remote speech service."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from offhook.core.capabilities import Capabilities, capabilities_of
from offhook.core.languages import code_of
from offhook.core.settings import Settings
from offhook.engines.loaded import LoadedEngines
from offhook.http.errors import Refusal
from offhook.speech_api import languages
from offhook.speech_api.remote import OPENAI_MODEL, Remote

_OPENAI_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
)


class VoiceCatalog:
    """Use it only once the engines are loaded."""

    def __init__(self, engines: LoadedEngines, settings: Settings) -> None:
        self._engines = engines
        self._settings = settings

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
        if remote := self.remote:
            return await remote.voices(fresh=True) or {"voices": ["default"], "uploaded_voices": []}
        return {"voices": self.own(), "uploaded_voices": []}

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
        if (listed := _find(name, names)) or openai:
            return listed
        raise Refusal(400, f"unknown voice {name!r}; the voices are {', '.join(names)}", "voice")

    def language(self, voice: str | None, asked: str | None) -> tuple[str | None, str]:
        """The language to tell the engine, and the one by which the text is read.

        A named voice speaks its own. An engine may fit its default voice to any other.
        """
        configured = languages.configured_tag(self._settings)
        own = languages.voice_tag(voice or self.capabilities.default_voice)
        if voice:
            spoken = own or configured
        else:
            spoken = (asked if self.capabilities.any_language else None) or configured or own
        language = languages.reading_tag(code_of(spoken) or "en", asked, configured, own)
        return language if (asked or configured) else None, language


def _find(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((n for n in names if n.lower() == name.lower()), None)
