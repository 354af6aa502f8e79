"""From a Python type to the `Kind` that captures it."""

import datetime
import re
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from pydantic_core import PydanticKnownError

from offhook.agents.capture import dates, digits, letters
from offhook.agents.capture.choices import Choice, YesNo
from offhook.agents.capture.kind import Kind
from offhook.core.errors import Failure
from offhook.core.languages import language, region_of
from offhook.core.languages.questions import named

PhoneNumber = Annotated[str, digits.PhoneNumber()]
Spelling = Annotated[str, letters.Spelling()]
Email = Annotated[str, letters.Email()]

_TENSE_ERRORS = ("date_past", "date_future")
_PLAIN: dict[Any, type[Kind]] = {
    str: Kind,
    bool: YesNo,
    int: digits.Count,
    float: digits.Amount,
    Decimal: digits.Amount,
    datetime.time: dates.Time,
}


def as_annotation(type: Any) -> Any:
    """`Digits(4)` and a list of options may be given bare."""
    if isinstance(type, list | tuple):
        if not type:
            raise Failure("call.ask needs at least one option to choose from")
        return Literal[tuple(type)]
    return Annotated[str, type] if isinstance(type, Kind) else type


def as_of(today: datetime.date, annotation: Any) -> Any:
    """Pydantic would judge a past or a future date by the machine's clock."""
    base, *marks = _parts(annotation)

    def check(day: datetime.date) -> datetime.date:
        if base is pydantic.PastDate and day >= today:
            raise PydanticKnownError("date_past")
        if base is pydantic.FutureDate and day <= today:
            raise PydanticKnownError("date_future")
        return day

    if base in (pydantic.PastDate, pydantic.FutureDate):
        return Annotated[datetime.date, pydantic.AfterValidator(check), *marks]
    return annotation


def filled(model: type[pydantic.BaseModel], values: dict[str, Any]) -> pydantic.BaseModel:
    """Validates all but whether its dates are past or future, which `as_of` has judged."""
    try:
        return model.model_validate(values, by_name=True)
    except pydantic.ValidationError as error:
        dated = [each["loc"] for each in error.errors() if each["type"] in _TENSE_ERRORS]
        if not dated:
            raise
    plain: dict[str, Any] = {str(place[0]): datetime.date for place in dated}
    lenient = pydantic.create_model(model.__name__, __base__=model, **plain)
    checked = lenient.model_validate(values, by_name=True)
    object.__setattr__(checked, "__class__", model)  # a copy would lose what validators have set
    return checked


def kind_of(annotation: Any, question: str, tag: str, today: datetime.date) -> Kind:
    base, *marks = _parts(annotation)
    if marked := next((mark for mark in marks if isinstance(mark, Kind)), None):
        is_phone = isinstance(marked, digits.PhoneNumber)
        return digits.PhoneNumber(region_of(tag)) if is_phone else marked
    if get_origin(base) is Literal:
        return Choice({_name(value): value for value in get_args(base)})
    if isinstance(base, type) and issubclass(base, Enum):
        return Choice({_name(e.value if isinstance(e.value, str) else e.name): e for e in base})
    if base in (datetime.date, pydantic.PastDate, pydantic.FutureDate):
        past = base is pydantic.PastDate or (
            base is datetime.date and re.search(r"\b(?:did|was|were)\b", question)
        )
        tense: dates.Tense = "past" if past else "future"
        reading = language(tag).reading
        return dates.Date(
            today,
            "birth" if named(question.lower()) == "birth" else tense,
            reading is not None and reading.day_first,
        )
    if base not in _PLAIN:
        raise Failure(f"call.ask cannot capture {getattr(base, '__name__', base)}")
    return _PLAIN[base]()


def _parts(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)


def _name(value: object) -> str:
    return str(value).replace("_", " ")
