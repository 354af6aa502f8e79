"""What a file of scenarios may hold."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from offhook.core.destinations import destination
from offhook.core.errors import OffhookError
from offhook.core.validation import read_json
from offhook.evals.document import Unquoted
from offhook.runtime.messages import MAX_TEXT
from offhook.testing.transfers import Outcome

T = TypeVar("T")
_ACTIONS = ("say", "press", "play", "wait", "send", "expect")


def pattern(phrase: str) -> re.Pattern[str] | None:
    """Of a phrase that is written as /a regular expression/."""
    try:
        return re.compile(phrase[1:-1], re.I) if re.fullmatch("/.+/", phrase) else None
    except re.error as error:
        raise ValueError(f"{phrase} is not a regular expression: {error}") from None


def _phrase(text: str) -> str:
    pattern(text)
    return text


def _existing(path: Path, info: ValidationInfo) -> Path:
    """The context is the folder of the file."""
    path = Path(info.context or "") / path.expanduser()
    if not path.exists():
        raise ValueError(f"there is no {path}")
    return path


def _share(given: Any) -> Any:
    return float(given[:-1]) / 100 if isinstance(given, str) and given.endswith("%") else given


def _tools(given: Any) -> list[Any]:
    """`NAME` or `NAME: {arguments}`, alone or in a list, as (name, arguments) pairs."""
    pairs: list[Any] = []
    for each in given if isinstance(given, list) else [given]:
        pairs += each.items() if isinstance(each, dict) else [(each, {})]
    return [(name, arguments or {}) for name, arguments in pairs]


def _number_or_any(given: Any) -> str | bool:
    answers = {"true": True, "yes": True, "false": False, "no": False}
    try:
        return answers[text] if (text := str(given).lower()) in answers else destination(given)
    except OffhookError:
        raise ValueError("must be a number, a sip: address, true or false") from None


def _json(given: Any) -> Any:
    """Unquoted text that is a JSON value stands for it. So `2` is a number, and `007` is not."""
    if isinstance(given, dict):
        return {key: _json(value) for key, value in given.items()}
    if isinstance(given, Unquoted):
        with suppress(ValueError):
            return read_json(given)
    return [_json(each) for each in given] if isinstance(given, list) else given


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]
Many = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Phrases = Many[Annotated[Text, AfterValidator(_phrase)]]
ToolName = Annotated[str, Field(pattern=r"^[\w./-]+$")]
Tools = Annotated[list[tuple[ToolName, dict[str, Any]]], BeforeValidator(_tools)]
File = Annotated[Path, AfterValidator(_existing)]
Seconds = Annotated[float, Field(gt=0, le=3600)]


class _Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key.lower(), cls.model_fields, 1, 0.7)
                hint = f"did you mean {close[0]}?" if close else cls._keys()
                facts = {"key": key, "hint": hint}
                raise PydanticCustomError("unknown_key", 'unknown key "{key}"; {hint}', facts)
        return given

    @classmethod
    def _keys(cls) -> str:
        return f"the keys here are {', '.join(cls.model_fields)}"


class Expect(_Section):
    called: Tools = []
    not_called: Tools = []
    said: Phrases = []
    not_said: Phrases = []
    state: dict[str, Any] = {}
    ended: Text | None = None
    transferred: Annotated[str | bool | None, BeforeValidator(_number_or_any)] = None
    max_wait: Seconds | None = None
    max_talk_overs: int | None = Field(default=None, ge=0)
    judge: Many[Text] = []


class Step(_Section):
    say: Text | None = None
    press: str | None = Field(default=None, pattern=r"^[0-9*#A-D]+$")
    play: File | None = None
    wait: Seconds | None = None
    send: Annotated[Any, AfterValidator(_json)] = None
    expect: Expect | None = None
    after_words: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if len(self.model_fields_set.intersection(_ACTIONS)) != 1:
            raise ValueError(f"a step has one of {', '.join(_ACTIONS)}; begin each with a dash")
        return self

    @classmethod
    def _keys(cls) -> str:
        return f"if it is the caller's line, put it in quotes; otherwise {super()._keys()}"


class Persona(_Section):
    """A caller who is played by a chat model."""

    goal: Text
    manner: Text = "Ordinary and polite."
    max_turns: int = Field(default=10, ge=1, le=1000)


Script = Many[Annotated[Step, BeforeValidator(lambda v: {"say": v} if isinstance(v, str) else v)]]
Caller = Annotated[
    Annotated[Script, Field(min_length=1), Tag("<script>")] | Annotated[Persona, Tag("<persona>")],
    Discriminator(lambda given: "<persona>" if isinstance(given, dict) else "<script>"),
]


class Options(_Section):
    """Given for a whole file, or for one scenario."""

    repeat: int = Field(default=1, ge=1, le=10_000)
    pass_rate: Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)] = 1
    audio: bool = False
    codec: Literal["pcmu", "pcma", "g722", "l16", "l16-16k"] = "pcmu"
    background: File | None = None
    background_db: float = Field(default=-45, le=0)
    metadata: dict[str, str] = {}
    language: str | None = Field(default=None, pattern=r"^[a-z]{2,3}([-_]\w+)*$")
    greeting: str | None = None
    outbound: bool = False
    transfer: Outcome = "answered"
    timeout: Seconds = 300


class Scenario(Options):
    name: Text
    caller: Caller | None = None
    replay: File | None = None
    expect: Expect | None = None

    @model_validator(mode="after")
    def _one_caller(self) -> Self:
        if (self.caller is None) == (self.replay is None):
            raise ValueError("a scenario has either caller or replay")
        return self

    @property
    def expectations(self) -> list[Expect]:
        steps = self.caller if isinstance(self.caller, list) else []
        return [each for each in (*(step.expect for step in steps), self.expect) if each]


class Suite(Options):
    agent: Text | None = None
    scenarios: list[Scenario] = Field(min_length=1)
