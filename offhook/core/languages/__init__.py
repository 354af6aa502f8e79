"""One table a language."""

from offhook.core.languages.en import ENGLISH
from offhook.core.languages.es import SPANISH
from offhook.core.languages.table import Language

__all__ = ["Language", "code_of", "language"]

_TABLES = {table.code: table for table in (ENGLISH, SPANISH)}


def code_of(tag: str | None) -> str:
    """`es` for a tag such as `es`, `es-MX` or `es_MX`."""
    return (tag or "").replace("_", "-").partition("-")[0].lower()


def language(tag: str | None) -> Language:
    """The table for a tag, or else neutral defaults."""
    return _TABLES.get(code := code_of(tag)) or Language(code)
