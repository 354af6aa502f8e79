"""The vendors that LiveKit Agents' plugins reach. This module imports none of them."""

import os
from importlib import metadata

OUTRIGHT = "livekit/"
"""Before a name, it asks for the plugin even where offhook has a client of its own."""
_PREFIX = "livekit-plugins-"
# Those that LiveKit publishes for speech or chat, so that a name can be told from a slip.
KNOWN = frozenset(
    "anthropic assemblyai asyncai aws azure baseten cambai cartesia cerebras clova deepgram "  # noqa: SIM905
    "elevenlabs fal fireworksai fishaudio gladia google gradium groq hume inworld lmnt minimax "
    "mistralai murf neuphonic nvidia openai perplexity resemble rime rtzr sarvam smallestai "
    "soniox speechify speechmatics spitch upliftai xai".split()
)
_ALIASES = {"gemini": "google", "mistral": "mistralai"}
_PACKAGES = {"minimax": "minimax-ai"}
_VARIABLES = {
    "elevenlabs": ("ELEVENLABS_API_KEY", "ELEVEN_API_KEY"),
    "google": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "mistralai": ("MISTRAL_API_KEY",),
}


def plugin_of(provider: str) -> str:
    name = provider.removeprefix(OUTRIGHT)
    return _ALIASES.get(name, name).replace("-", "_")


def is_vendor(provider: str) -> bool:
    name = plugin_of(provider)
    return name.isidentifier() and (
        provider.startswith(OUTRIGHT) or name in KNOWN or name in installed()
    )


def installed() -> set[str]:
    names = (each.name or "" for each in metadata.distributions())
    packages = {name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)}
    plugins = {package: plugin for plugin, package in _PACKAGES.items()}
    return {plugins.get(package, package).replace("-", "_") for package in packages}


def install_line(plugin: str) -> str:
    package = _PREFIX + _PACKAGES.get(plugin, plugin).replace("_", "-")
    return f"pip install '{package}~=1.8.9'"


def key_variables(plugin: str) -> tuple[str, ...]:
    return _VARIABLES.get(plugin, (f"{plugin.upper()}_API_KEY",))


def key_of(plugin: str) -> str:
    return next(filter(None, (os.environ.get(v, "").strip() for v in key_variables(plugin))), "")
