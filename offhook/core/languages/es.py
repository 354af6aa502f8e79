"""Spanish."""

from offhook.core.languages.table import Language

SPANISH = Language(code="es")
