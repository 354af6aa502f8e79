"""What a client may send to a call."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, TypeAdapter, ValidationError

from offhook.core.errors import OffhookError
from offhook.core.validation import problems, read_json

MAX_MESSAGE = 65_536
MAX_TEXT = 4_000


class Text(BaseModel):
    type: Literal["text"]
    text: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)
    ]


class Typing(BaseModel):
    type: Literal["typing"]


class Dtmf(BaseModel):
    type: Literal["dtmf"]
    digit: str = Field(pattern=r"^[0-9*#A-D]$", coerce_numbers_to_str=True)


class AppData(BaseModel):
    type: Literal["app"]
    data: Any = None


ClientMessage = Text | Typing | Dtmf | AppData
_ANY: TypeAdapter[ClientMessage]
_ANY = TypeAdapter(Annotated[ClientMessage, Field(discriminator="type")])


def parse(message: str | bytes) -> ClientMessage:
    if len(message) > MAX_MESSAGE:
        raise OffhookError(f"a message may have at most {MAX_MESSAGE:,} characters")
    try:
        return _ANY.validate_python(read_json(message))
    except ValidationError as error:
        first = problems(error)[0]
        field = f"{first.path[-1]}: " if first.path else ""  # what is before it is the union's tag
        raise OffhookError(f"bad message: {field}{first.message}") from None
    except ValueError as error:
        raise OffhookError(f"bad message: Invalid JSON: {error}") from None
