"""One table a language."""

from dataclasses import replace

from offhook.core.languages import en_reading, es_reading
from offhook.core.languages.built_in import TALK
from offhook.core.languages.en import ENGLISH
from offhook.core.languages.es import SPANISH
from offhook.core.languages.table import Language, Talk

__all__ = ["Language", "code_of", "language", "region_of"]

_TABLES = {"en": (ENGLISH, en_reading.reading_in), "es": (SPANISH, es_reading.reading_in)}


def code_of(tag: str | None) -> str:
    """`es` for a tag such as `es`, `es-MX` or `es_MX`."""
    return (tag or "").replace("_", "-").partition("-")[0].lower()


def region_of(tag: str | None) -> str | None:
    subtags = (tag or "").replace("_", "-").upper().split("-")[1:]
    return next((part for part in subtags if len(part) in (2, 3)), None)


def language(tag: str | None) -> Language:
    """The table for a tag, with its region's way of reading, or else neutral defaults."""
    code = code_of(tag)
    if code not in _TABLES:
        return Language(talk=TALK.get(code, Talk()))
    table, reading_in = _TABLES[code]
    return replace(table, reading=reading_in(region)) if (region := region_of(tag)) else table
