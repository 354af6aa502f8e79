"""What the protocol's parts share: ids, faults, and strict reading of what a client sends."""

import secrets
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from offhook.core.validation import problems
from offhook.http.errors import Refusal

Json = dict[str, Any]
Send = Callable[..., None]  # takes an event's type, and its fields by name
M = TypeVar("M", bound=BaseModel)


class Fault(Refusal):
    """The client's mistake: an `error` event in a session, and a 400 before one."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(400, f"{param}: {message}" if param else message, param)
        self.code = code


class Strict(BaseModel):
    """A field that is not declared is not supported. Null is the same as leaving one out,
    but for `turn_detection`, which it turns off."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
    ignored: ClassVar[tuple[str, ...]] = ()
    """Fields that only tune OpenAI's own models, or that a client copies from our events."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls_or_ignored(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: value
            for name, value in given.items()
            if name not in cls.ignored and (value is not None or name == "turn_detection")
        }


def checked(model: type[M], given: Any, prefix: str = "") -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = problems(error, given)[0]
    param, why = ".".join(filter(None, (prefix, first.field))), first.message
    if first.kind == "extra_forbidden":
        raise Fault("unknown_parameter", "this server does not support it", param)
    if first.kind == "literal_error" and isinstance(first.input, str):
        why = f"this server does not support {first.input[:100]!r}. {why}"
    if first.kind == "union_tag_invalid":
        why = f"this server does not support {first.context['tag'][:100]!r}"
        param += ".type"
    code = "missing_required_parameter" if first.kind == "missing" else "invalid_value"
    raise Fault(code, why, param)


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"
