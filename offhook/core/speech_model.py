"""The interface of a speech-to-speech model: a conversation in, speech with its words out.

offhook keeps the turns and the history. Each request states the whole conversation as it was
heard, and a session does whatever makes its service agree.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from offhook.core.audio import Samples
from offhook.core.chat import Attachments, Tokens, ToolCall


@dataclass(eq=False)
class Utterance:
    """One stretch of a model's speech. The call fills it in from the `Voiced` pieces."""

    text: str = ""
    seconds: float = 0.0
    word_ends: list[float] = field(default_factory=list)
    """In seconds of its audio. These are estimates, since models give no word times."""


@dataclass(frozen=True)
class Voiced:
    """The next audio or words of an utterance. The two need not keep step."""

    utterance: Utterance
    text: str = ""
    audio: Samples | None = None
    rate: int = 24_000
    attachments: Attachments | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    kind: Literal["system", "user", "assistant", "call", "result"]
    text: str
    """The words that were heard, a call's arguments, or its result."""
    id: str = ""
    name: str = ""
    """Both are of a tool call."""
    audio: Samples | None = None
    """The caller's speech at 16 kHz, in the turn that is to be answered."""
    utterance: Utterance | None = None
    cut: float | None = None
    """The seconds of that utterance that were heard, if not all of it was."""

    @property
    def key(self) -> object:
        """Equal for an entry that a service already has."""
        return self.utterance or (self.kind, self.id, self.kind != "call" and self.text)


@dataclass(frozen=True)
class Conversation:
    instructions: str = ""
    tools: Sequence[dict[str, Any]] = ()
    entries: Sequence[Entry] = ()
    voice: str | None = None


class SpeechSession(Protocol):
    """One call's connection. It opens when first used, and again after a failure."""

    async def prepare(self, conversation: Conversation) -> None:
        """The caller has begun to speak: do now what the next reply would wait for."""

    def reply(self, conversation: Conversation) -> AsyncGenerator[Voiced | ToolCall, None]:
        """Cancelling or closing the generator stops the model."""

    async def aclose(self) -> None: ...


class SpeechModel(Protocol):
    def session(self, on_tokens: Callable[[Tokens], None]) -> SpeechSession:
        """`on_tokens` is told what each reply used, even a cancelled one."""
