"""The chat model interface. Messages have the shape of OpenAI's chat completions."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

Message = dict[str, Any]
Carrier = TypeVar("Carrier", "Text", "AttachedDict")


@dataclass(frozen=True)
class Attachments:
    """Fields that a service added to its reply, such as a signature, and wants to see again.

    They are for that service alone, so they ride on `Text`, `ToolCall` and `AttachedDict` as an
    attribute. The history stays plain OpenAI messages to users, records and other services.
    """

    service: str
    message: dict[str, Any] = field(default_factory=dict)
    """Shared by all the pieces of one reply, and filled in as it streams."""
    call: dict[str, Any] = field(default_factory=dict)


class Text(str):
    """A piece of a reply."""

    attachments: Attachments | None = None


class AttachedDict(dict[str, Any]):
    """A message, or one of its tool calls."""

    attachments: Attachments | None = None


class RequiredTool(dict[str, Any]):
    """A tool's schema. The reply must call one of the tools that are offered with it."""


def attachments_of(item: object) -> Attachments | None:
    return getattr(item, "attachments", None)


def attach(item: Carrier, attachments: Attachments | None) -> Carrier:
    item.attachments = attachments
    return item


@dataclass(frozen=True)
class ToolCall:
    """A chat model's request to run a tool."""

    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it, so it may be invalid."""
    attachments: Attachments | None = field(default=None, compare=False, repr=False)

    def as_json(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        call = AttachedDict(id=self.id, type="function", function=function)
        return attach(call, self.attachments)


@dataclass(frozen=True)
class Tokens:
    """What one request used."""

    prompt: int
    completion: int


class ChatModel(Protocol):
    """The interface of a chat model.

    It may also have `capabilities`, and one from a factory may have two more methods.
    `async warm(openings)` is called last at start-up, with a pair of instructions and tools for
    each agent that uses the model. `async read_ahead(messages, tools)` is called while the last
    message is still being spoken. It is cancelled at the next words or pause, and its errors are
    ignored.
    """

    def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        """Yield text deltas, then whole tool calls, then the usage if it is known.

        `tools` are in OpenAI's shape. Cancelling or closing the generator stops the request.
        """


def is_throttled(model: ChatModel) -> bool:
    """Whether its service has asked for a pause, in which no reply should begin early."""
    return getattr(model, "throttled", False)
