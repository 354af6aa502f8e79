"""One table a language."""

from offhook.core.languages.en import ENGLISH
from offhook.core.languages.es import SPANISH
from offhook.core.languages.table import Language

__all__ = ["Language", "language"]

_TABLES = {table.code: table for table in (ENGLISH, SPANISH)}


def language(tag: str | None) -> Language:
    """The table for a tag such as `en`, `es-MX` or `en_GB`, or else neutral defaults."""
    code = (tag or "").replace("_", "-").partition("-")[0].lower()
    return _TABLES.get(code) or Language(code)
