"""Which engine the settings ask for, however they spell it."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, flag, secret
from offhook.engines.service import Service

Kind = Literal["stt", "llm", "tts", "speech_model"]

_SERVICES = {"stt": "transcription", "llm": "chat", "tts": "speech", "speech_model": "realtime"}
_EMBEDDED = ("embedded", "whisper", "piper", "kokoro", "pocket")
# A vendor's address, and the variable that holds a key for that address alone.
_VENDORS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "deepgram": ("https://api.deepgram.com/v1", "DEEPGRAM_API_KEY"),
}


@dataclass(frozen=True)
class EngineSpec:
    """What a provider's factory is given.

    A fallback's has the values of the fallback's flags.
    """

    kind: Kind
    provider: str
    model: str | None
    voice: str | None
    url: str | None
    key: str = field(repr=False)
    timeout: float
    """Seconds to the first text or audio."""
    settings: Settings = field(repr=False)
    is_fallback: bool = False
    chosen_as: str | None = None
    """The name that a call or an agent gave, if it is not the server's engine."""

    @property
    def flag(self) -> str:
        return flag(self.kind + "_fallback" * self.is_fallback)

    @property
    def embedded(self) -> bool:
        return self.provider in _EMBEDDED

    @property
    def name(self) -> str:
        """For people. It holds no address, which may have a secret in it."""
        return f"{self.provider}:{self.model}" if self.model else self.provider

    @property
    def options(self) -> dict[str, Any]:
        return self.setting("options") or {}

    def setting(self, name: str) -> Any:
        """The value of this engine's flag that ends in `name`, such as "options", or None."""
        return getattr(self.settings, f"{self.kind}{'_fallback' * self.is_fallback}_{name}", None)

    @cached_property
    def service(self) -> Service:
        """A client for the OpenAI-style service at `url`."""
        headers = self.setting("headers") or {}
        return Service(
            f"the {'fallback ' * self.is_fallback}{_SERVICES[self.kind]} service",
            re.sub(r"^ws(s?://.*?)(/audio/speech/stream/?)?(\?.*)?$", r"http\1\3", self.url or ""),
            self.key,
            self.model,
            self.timeout,
            self.settings.stall_timeout,
            headers={name: secret(value) for name, value in headers.items()},
            proxy=secret(self.setting("proxy")),
        )


def engine_spec(settings: Settings, kind: Kind, fallback: bool = False) -> EngineSpec:
    """Join `--KIND PROVIDER:MODEL` with the flags that each give one part of it."""
    prefix = kind + "_fallback" * fallback

    def agreed(named: str | None, setting: str, given: str | None = None) -> str | None:
        given = given or getattr(settings, setting, None)
        if named and given and named != given:
            raise OffhookError(f"{flag(prefix)} contradicts {flag(setting)}; give only one")
        return named or given

    name, address = getattr(settings, prefix) or "", None
    if re.match(r"(http|ws)s?://", name):
        name, address = "openai", name
    provider, _, named = name.partition(":")
    if prefix == "stt" and settings.deepgram:
        provider = agreed(provider, "deepgram", "deepgram")
    url = agreed(address, f"{prefix}_url")
    provider = provider or ("openai" if url else "embedded")
    if url and provider in _EMBEDDED:
        raise OffhookError(
            f"{flag(prefix)} {provider} is embedded, so it takes no {flag(kind)}-url"
        )

    names_voice = kind == "tts" and provider in _EMBEDDED  # there, it names a voice
    model = None if names_voice else agreed(named, f"{prefix}_model")
    voice_setting = "voice" if prefix == "tts" else f"{prefix}_voice"
    voice = agreed(named if names_voice else None, voice_setting)

    key = secret(getattr(settings, f"{prefix}_key"))
    if provider == "deepgram" and (kind != "stt" or (model or "").startswith("flux")):
        provider = "livekit/deepgram"  # our own client has only its live recogniser
    if provider in _VENDORS and not url:
        url, variable = _VENDORS[provider]
        if not (key := key or os.environ.get(variable, "")):
            raise OffhookError(f"{provider} needs its key in {flag(prefix)}-key or {variable}")
    timeout = getattr(settings, f"{kind}_timeout")
    return EngineSpec(kind, provider, model, voice, url, key, timeout, settings, fallback)


def named_spec(settings: Settings, kind: Kind, name: str) -> EngineSpec:
    """An engine that a call names. The key, address and options of the server's are not for it."""
    theirs = [f"{kind}_{part}" for part in ("model", "url", "key", "options", "headers", "voice")]
    theirs += {"tts": ["voice", "tts_rate"], "stt": ["deepgram"]}.get(kind, [])
    cleared = {each: None for each in theirs if each in Settings.model_fields}
    spec = engine_spec(settings.model_copy(update=cleared | {kind: name.strip()}), kind)
    return replace(spec, chosen_as=name)
