"""The language of a speech request: how clients name it, and by which its text is read."""

import re

from offhook.core.languages import code_of
from offhook.core.languages.table import pairs
from offhook.core.settings import Settings

_PIPER_VOICE = re.compile(r"([a-z]{2,3})_([A-Z]{2})-\w+-\w+")
_CODES = {  # the names that vLLM-Omni takes
    **{"english": "en", "spanish": "es", "french": "fr", "german": "de", "italian": "it"},
    **{"portuguese": "pt", "russian": "ru", "chinese": "zh", "japanese": "ja", "korean": "ko"},
}
_NAMES = _CODES | pairs(  # with the other languages that have a built-in voice
    """arabic: ar; bulgarian: bg; catalan: ca; czech: cs; welsh: cy; danish: da; greek: el;
    persian: fa; farsi: fa; finnish: fi; hindi: hi; hungarian: hu; indonesian: id; icelandic: is;
    georgian: ka; luxembourgish: lb; latvian: lv; malayalam: ml; nepali: ne; dutch: nl;
    norwegian: no; polish: pl; romanian: ro; slovak: sk; slovenian: sl; swedish: sv; swahili: sw;
    telugu: te; turkish: tr; ukrainian: uk; vietnamese: vi; mandarin: zh"""
)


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
    """What the name of a Piper voice, or of its file, says that it speaks."""
    piper = _PIPER_VOICE.search(voice or "")
    return piper and f"{piper[1]}-{piper[2]}"


def reading_tag(*tags: str | None) -> str:
    """The first language given, with the first region that any of the tags gives to it."""
    given = [tag for tag in tags if tag] or ["en"]
    code = code_of(given[0])
    return next((tag for tag in given if code_of(tag) == code != tag.lower()), code)
