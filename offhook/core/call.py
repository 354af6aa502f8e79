"""What an agent is, and what it can see of a call and do to it."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from offhook.core.chat import ChatModel, Message, ToolCall
from offhook.core.recogniser import Expected
from offhook.core.speech_model import Voiced
from offhook.core.turn_model import TurnModel
from offhook.core.turn_options import TurnOptions

AnsweredBy = Literal["person", "voicemail", "menu", "screener", "unknown"]

MAX_CHARACTERS = 100_000  # of one reply
MAX_MESSAGES = 2000  # in a call's history


@dataclass
class EngineUsage:
    """What one engine was given in a call, work that was begun early and thrown away included."""

    requests: int = 0
    seconds: float = 0.0
    """Of audio that it heard or made."""
    characters: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_requests: int = 0


@dataclass
class Usage:
    """What a call has used so far."""

    turns: int = 0
    interruptions: int = 0
    wasted_replies: int = 0
    """Replies begun at a pause and thrown away because the caller went on."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_requests: int = 0
    """Chat requests whose tokens above are estimates, because the service did not report them."""
    spoken_characters: int = 0
    seconds: float = 0.0
    engines: dict[str, EngineUsage] = field(default_factory=dict)
    """By kind and name, such as "tts cartesia:sonic-3"."""


@dataclass
class ToolRound:
    """Yielded by an agent to have tools run: once the turn is over, and to their end.

    The agent resumes with `results` filled in, one for each call.
    """

    calls: Sequence[ToolCall]
    run: Callable[[ToolCall], Awaitable[str]]
    filler: str | None = None
    """Said if they are slow. None is the language's own, and "" is nothing."""
    timeout: float = 30.0
    results: list[Message] = field(default_factory=list)


@dataclass(frozen=True)
class Expectation:
    """What is known of the caller's next turn."""

    turns: TurnOptions
    hints: Sequence[str] = ()
    kind: Expected | None = None
    judge: Callable[[str], float | None] = lambda said: None
    """How likely these words are the whole answer. None leaves it to the turn model."""


class Agent(Protocol):
    def __call__(self, call: "Call", said: str, /) -> AsyncIterator[str | ToolRound | Voiced]:
        """Yield the text of the reply, in pieces of any size."""


class Call(Protocol):
    """One call, as its agent, tools and hooks see it. Attributes may be set at any time."""

    id: str
    """Names the call in logs, records and routes."""
    metadata: Mapping[str, str]
    """What came with the call: a token's, an offer's query string, or a carrier's details."""
    state: dict[str, Any]
    """Yours, for the length of the call."""
    history: list[Message]
    """What was said and heard, as chat messages. While an agent runs, it ends with this turn."""
    usage: Usage
    """The turns, tokens and seconds that it has used so far."""
    end_reason: str | None
    """Why it ended, once it has."""
    agent: Agent
    """Answers from the next turn on."""
    chat: ChatModel
    """The server's chat model, or the one that `llm` names."""
    stt: str | None
    """A recogniser for this call alone, as `PROVIDER:MODEL`."""
    llm: str | None
    """The same for the chat model."""
    tts: str | None
    """The same for the synthesizer."""
    greeting: str
    """Said when the call connects."""
    language: str
    """A code such as `en` or `es-MX`."""
    voice: str | None
    """As `--voice`."""
    speed: float
    """How fast the voice speaks; 1 is usual."""
    hints: Sequence[str]
    """Words that the recogniser should expect."""
    pronunciations: dict[str, str]
    """How to say a written word."""
    turns: TurnOptions
    """Its `TurnOptions`."""
    turn_model: TurnModel | None
    """Judges whether the caller has finished, in place of the built-in model."""
    answered_by: AnsweredBy | None
    """Who answered an outbound call, once that is known."""
    voicemail: str | None
    """Said after the beep if a voicemail answers.

    Without it, the call just ends.
    """
    recording: bool
    """False pauses the call's record, and True resumes it.

    It pauses at once, and resumes once the turn in progress is over.
    """

    def say(self, text: str | AsyncIterable[str], *, interruptible: bool = True) -> None:
        """Speak: from an agent or its tool as part of the reply, else once nobody is speaking."""

    async def ask(
        self,
        question: str,
        type: Any = str,
        *,
        confirm: bool | None = None,
        attempts: int = 3,
        secret: bool = False,
    ) -> Any:
        """Ask until the caller has given a value of this type, or raise `NoAnswer`.

        `confirm` reads the value back; by default, those that are easily misheard are. `secret`
        keeps the answers out of the record, the spans and the history.
        """

    def expect(self, *, hints: Sequence[str] = (), **turns: Any) -> None:
        """Set hints and turn options for the caller's next turn alone."""

    def uninterruptible(self) -> None:
        """Let the current reply play to its end. What the caller says over it is answered after."""

    def hand_off(self, agent: Agent) -> None:
        """Pass the call to another agent, which carries on with the current reply."""

    def send(self, data: Any) -> None:
        """Send the client an `app` event. `data` must be JSON."""

    def hang_up(self) -> None:
        """End the call once all that is being said has played, unless the caller cuts in first.

        Called from outside a reply, as by a hook or a timer, it is final.
        """

    async def press(self, keys: str) -> None:
        """Once what is being said has played, press these keys. A comma is a short pause."""

    async def wait_on_hold(self, timeout: float = 1800.0) -> str:
        """Stay silent through music and announcements, and return a person's first words."""

    async def transfer(self, number: str, *, briefing: str | None = None) -> str:
        """Once what is being said has played, pass a phone call to another number.

        With a `briefing` the transfer is warm: the caller hears music while that is said to the
        other party, who must agree to take the call.

        Returns the carrier's result once the other side has answered. Raises `OffhookError` where
        the transport cannot do it, or when nobody answers and the caller is back.
        """


def remove_messages(history: list[Message], messages: Sequence[Message]) -> None:
    """Remove these very messages, and not others that say the same."""
    gone = set(map(id, messages))
    history[:] = [message for message in history if id(message) not in gone]


A = TypeVar("A", bound=Agent)


def speculative(agent: A) -> A:
    """Mark an agent as free of side effects, so that it may run before the turn is over."""
    vars(agent)["speculative"] = True
    return agent


def is_speculative(agent: Agent) -> bool:
    return getattr(agent, "speculative", False)
