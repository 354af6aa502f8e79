"""The ways in which one chat service needs its requests to differ from the default."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class Quirk(enum.Flag):
    NO_SYSTEM_ROLE = enum.auto()
    """The instructions open the first user message."""
    SIMPLE_CALLS = enum.auto()
    """A message holds one tool call and no text, and even the service's own ids are shortened."""
    CALLS_AS_TEXT = enum.auto()
    """Earlier tool calls and their results are written out in ordinary messages."""
    CALLS_NEED_TOOLS = enum.auto()
    """The same, but only in a request that offers no tools, as after a hand-off."""
    TOOLS_IN_PROMPT = enum.auto()
    """The instructions describe the tools, and the model writes its calls as text."""
    NO_EMPTY_SCHEMA = enum.auto()
    """A tool with no arguments has no `parameters`."""
    NEEDS_REASONING = enum.auto()
    """A message that the model did not write, such as the greeting, gets blank reasoning."""
    NEEDS_SIGNATURE = enum.auto()
    """A tool call that Gemini did not sign gets the stand-in signature that it documents."""


@dataclass(frozen=True)
class Dialect:
    """How to write to one service."""

    service: str = ""
    """Only the attachments that came from it are sent."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Merged into the body. None removes a field."""
    quirks: Quirk = Quirk(0)  # noqa: RUF009
    unsent: frozenset[str] = frozenset()
    """The attached fields that it does not take back."""
    budget: int | None = None
    """The most bytes of instructions, tools and conversation that fit its context."""
    withheld: frozenset[str] = frozenset()
    """The `request.fingerprints` of the messages that it refuses."""
    insist: bool = False
    """Whether to end by asking for an answer, after an empty one."""
