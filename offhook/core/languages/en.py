"""English."""

from offhook.core.languages.table import Language

ENGLISH = Language(code="en")
