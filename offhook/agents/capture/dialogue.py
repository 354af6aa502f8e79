"""The questions, read-backs and retries that get one value from a caller."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import date
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from offhook.agents.capture.choices import Choice, YesNo
from offhook.agents.capture.kind import WHOLE, Kind
from offhook.agents.capture.numerals import with_numerals
from offhook.agents.capture.types import as_annotation, as_of, filled, kind_of
from offhook.core.call import Expectation
from offhook.core.errors import Failure
from offhook.core.languages import code_of
from offhook.core.languages.backchannels import words_of
from offhook.core.turn_options import TurnOptions
from offhook.core.validation import problems

_POLITE = r"(?:(?:sorry|oh|no|actually|just|please|ok|okay|um|uh|well) )*"
_LEAVES = re.compile(
    rf"{_POLITE}(?:cancel(?: that)?|never ?mind|forget it|"
    r"(?:an? )?(?:operator|agent|human|representative))"
    r"(?: please)?|.*\b(?:(?:talk|speak) (?:to|with)|get me|i want|i need) an? (?:real |live )?"
    r"(?:operator|agent|human|person|representative)(?: please)?"
)
_DECLINES = re.compile(
    rf"{_POLITE}(?:skip(?: it| that)?|(?:i'd |i would )?rather not(?: say)?|"
    r"(?:i )?(?:don't|do not|can't) (?:have|know|remember|find)(?! .*maybe)(?: [a-z']+){0,4})"
)
_AGAIN = re.compile(
    rf"sorry|{_POLITE}(?:what(?: was that)?|huh|pardon(?: me)?|come again|"
    r"i (?:didn't|can't) (?:catch|hear|get) \w+|"
    r"(?:(?:can|could) you (?:please )?)?(?:repeat(?: that| it| the question)?|"
    r"say (?:that |it )?(?:again|one more time)))"
    r"(?: please)?"
)
_STALLS = re.compile(
    rf"{_POLITE}(?:hold on|hang on|wait|let me (?:see|check|look|think|find|get)|"
    r"(?:give me )?(?:a|one) (?:sec|second|moment|minute))(?: [a-z']+){0,5}"
)
_NOTHING = re.compile(r"(?:no|none|nothing|nope)(?: thanks| thank you)?")
_EARLY, _EARLY_YES = 6, 4  # words of a question and of a read-back that may go unheard
_LONGEST = 500  # characters of an answer that are looked at
_BARE_NO = 0.25  # a correction often follows it
_YES_NO = YesNo()


class NoAnswer(Failure):
    """`call.ask` got no value: the caller gave up, the attempts ran out, or the call ended."""

    def __init__(self, why: str, said: str = "") -> None:
        super().__init__(why, said)
        self.said = said
        """What a caller who gave up said, and otherwise nothing."""


class _Declined(NoAnswer):
    """The caller has no such value, but may go on with the rest of a form."""


class Answer(NamedTuple):
    said: str
    keyed: bool
    unheard: str
    """The end of the question, which the caller cut off."""
    interposed: bool
    """Something else was said since, such as "Are you still there?"."""


@dataclass
class Dialogue:
    put: Callable[[str, Expectation], Awaitable[Answer]]
    language: str
    today: date
    turns: TurnOptions
    confirm: bool | None
    attempts: int

    async def capture(self, question: str, type: Any) -> Any:
        if code_of(self.language) != "en":
            raise Failure("call.ask understands only English")
        if not question.strip() or self.attempts < 1:
            raise Failure("call.ask needs a question, and at least one attempt")
        if _is_model(type):
            return await self._model(question, type)
        return await self._value("", question, as_annotation(type))

    async def _model(self, opening: str, model: type[BaseModel]) -> BaseModel:
        for _ in range(self.attempts):
            values: dict[str, Any] = {}
            for name, field in model.model_fields.items():
                question = field.description or f"What is the {name.replace('_', ' ')}?"
                annotation, optional = _annotation(field)
                try:
                    if _is_model(annotation):
                        values[name] = await self._model(
                            f"{opening} {field.description or ''}", annotation
                        )
                    else:
                        values[name] = await self._value(opening, question, annotation, optional)
                except _Declined:
                    if not optional:
                        raise
                    values |= {name: None} if field.is_required() else {}
                opening = ""
            try:
                return filled(model, values)
            except ValidationError as error:
                opening = f"Sorry. {problems(error)[0].message.rstrip('.')}. Let's start again."
        raise NoAnswer(f"the caller gave no valid answer in {self.attempts} attempts")

    async def _value(
        self, opening: str, question: str, annotation: Any, optional: bool = False
    ) -> Any:
        kind = kind_of(annotation, question, self.language, self.today)
        check = TypeAdapter(as_of(self.today, annotation))
        asking = f"{opening} {question}".strip()
        for attempt in range(self.attempts):
            answer = await self._answer(asking, question, kind)
            while not (attempt or answer.keyed or _was_heard(question, answer.unheard, kind)):
                answer = await self._answer(question, question, kind)  # they spoke of the last one
            if optional and kind.expects != "yes_no" and _NOTHING.fullmatch(_plain(answer.said)):
                raise _Declined("the caller has none", answer.said)
            apology = "Sorry, I didn't get that."
            value = kind.read(answer.said if type(kind) is Kind else answer.said[-_LONGEST:])
            confirm = kind.confirm and not answer.keyed if self.confirm is None else self.confirm
            try:
                if value is not None:
                    checked = check.validate_python(value)
                    if not (confirm or kind.guessed(answer.said[-_LONGEST:])):
                        return checked
                    if (value := await self._read_back(kind, value)) is not None:
                        return check.validate_python(value)
                    apology = "Sorry, let's try again."
            except ValidationError as error:
                message = re.sub("^(?:Input|Value|String)", "It", problems(error)[0].message)
                apology = f"Sorry. {message.rstrip('.')}."
            asking = " ".join(filter(None, (apology, kind.help, question)))
        raise NoAnswer(f"the caller gave no valid answer in {self.attempts} attempts")

    async def _read_back(self, kind: Kind, value: Any) -> Any:
        """The value that the caller agrees to, after any corrections, or None."""

        def judge(said: str) -> float | None:
            if (agrees := _YES_NO.bare(said)) is not None:
                return WHOLE if agrees else _BARE_NO
            return kind.judge(said)

        unclear, expectation = 0, replace(self._expectation(_YES_NO), judge=judge, hints=kind.hints)
        while unclear < self.attempts:
            question = f"I have {kind.spoken(value)}. Is that right?"
            asking = f"{_YES_NO.help} {question}" if unclear else question
            answer = await self._answer(asking, question, _YES_NO, expectation)
            agrees = _YES_NO.read(said := answer.said[-_LONGEST:])
            bare = _YES_NO.bare(said) is not None or type(kind) in (Kind, YesNo)
            if not bare and (new := kind.corrected(value, said)) not in (None, value):
                value = new
            elif agrees is False:
                return None
            elif not agrees:
                unclear += 1
            elif answer.keyed or len(answer.unheard.split()) <= _EARLY_YES:
                return value
        return None

    async def _answer(
        self, asking: str, question: str, kind: Kind, expectation: Expectation | None = None
    ) -> Answer:
        """The first turn that tries to answer. Asking for time or a repeat costs no attempt."""
        while True:
            answer = await self.put(asking, expectation or self._expectation(kind))
            text = _plain(said := answer.said[-_LONGEST:])
            if isinstance(kind, Choice) and kind.read(said) is not None and not kind.guessed(said):
                return answer
            if _LEAVES.fullmatch(text):
                raise NoAnswer("the caller gave up", said)
            if _DECLINES.fullmatch(text) and type(kind) is not YesNo and _is_all(text, kind):
                raise _Declined("the caller gave up", said)
            if _STALLS.fullmatch(text) and _is_all(text, kind):
                asking = f"Take your time. {question}"
            elif _AGAIN.fullmatch(text) or (
                answer.interposed and _YES_NO.read(said) and not answer.keyed
            ):
                asking = question
            else:
                return answer

    def _expectation(self, kind: Kind) -> Expectation:
        turns = replace(self.turns, max_digits=kind.max_keys)
        return Expectation(turns, kind.hints, kind.expects, lambda s: kind.judge(s[-_LONGEST:]))


def _was_heard(question: str, unheard: str, kind: Kind) -> bool:
    heard = question.strip()[: max(0, len(question.strip()) - len(unheard))]
    left = len(unheard.split())
    most = left <= len(heard.split()) and (left <= _EARLY or kind.expects != "yes_no")
    return most or "?" in heard


def _is_all(text: str, kind: Kind) -> bool:
    """Whether no answer follows an aside. Any sentence may answer an open question."""
    if type(kind) is Kind:
        return len(text.split()) <= 3
    return len(re.findall(r"\d", with_numerals(text))) < 2 and not re.search(r" \w \w\b", text)


def _plain(said: str) -> str:
    return " ".join(words_of(said))


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _annotation(field: FieldInfo) -> tuple[Any, bool]:
    """A field's type with its constraints, and whether the caller may decline to give it."""
    base, optional = field.annotation, not field.is_required()
    members = get_args(base) if get_origin(base) in (Union, UnionType) else ()
    if len(members) == 2 and NoneType in members:
        base, optional = next(each for each in members if each is not NoneType), True
    return (Annotated[base, *field.metadata] if field.metadata else base), optional
