"""What offhook knows about one language. The defaults suit a language it knows nothing about."""

from dataclasses import dataclass


def phrases(text: str) -> frozenset[str]:
    """A set from a comma-separated list."""
    return frozenset(" ".join(phrase.split()) for phrase in text.split(",") if phrase.strip())


@dataclass(frozen=True)
class Language:
    code: str
