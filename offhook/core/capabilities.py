"""What an engine can do. Callers ask this, and never the engine's type."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """An engine's `capabilities` attribute.

    It sets the fields of its own kind. An engine gains its fallback's `partials`, `end_of_turn`,
    `alternatives` and `tools`.
    """

    partials: bool = False
    """A recogniser may yield `partial` transcripts, or a transcriber is cheap enough for them."""
    end_of_turn: bool = False
    """A recogniser may yield `end_of_turn` transcripts."""
    alternatives: bool = False
    """A recogniser may give other likely readings."""
    word_times: bool = False
    """A synthesizer gives `Word`s, or a transcriber is sure to take `words=True`."""
    tools: bool = True
    """A chat model can call tools."""
    voices: tuple[str, ...] = ()
    """The voices that clients of the speech API may ask a synthesizer for."""
    default_voice: str | None = None
    any_language: bool = False
    """A synthesizer changes to a voice that speaks `VoiceOptions.language`."""
    first_window: bool = False
    """A synthesizer lets the speech API set `VoiceOptions.first_window` by the load."""
    embeddings: bool = False
    """A synthesizer takes `VoiceOptions.embedding`, and the names of blends and uploaded voices."""
    cloning: bool = False
    """A synthesizer takes `VoiceOptions.reference`."""
    embedded: bool = False
    """The model runs in this process, so it limits how many calls the server takes."""


def capabilities_of(engine: object) -> Capabilities:
    """An engine that declares nothing has the defaults."""
    return getattr(engine, "capabilities", Capabilities())
