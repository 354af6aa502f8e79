"""What the protocol's parts share: ids, faults, and strict reading of what a client sends."""

import secrets
from typing import Any, ClassVar, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from offhook.http.errors import Refusal

Json = dict[str, Any]
M = TypeVar("M", bound=BaseModel)


class Send(Protocol):
    def __call__(self, type: str, /, **fields: Any) -> None: ...


class Fault(Refusal):
    """The client's mistake: an `error` event in a session, and a 400 before one."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(400, f"{param}: {message}" if param else message, param)
        self.code = code


class Strict(BaseModel):
    """A field that is not declared is not supported. Null is the same as leaving one out."""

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
            if name not in cls.ignored and (value is not None or name in _OFF_BY_NULL)
        }


_OFF_BY_NULL = ("turn_detection",)


def checked(model: type[M], given: Any, prefix: str = "") -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        param = _path(prefix, given, first["loc"], first["type"] == "missing")
        if first["type"] == "extra_forbidden":
            raise Fault("unknown_parameter", "this server does not support it", param) from None
        code = "missing_required_parameter" if first["type"] == "missing" else "invalid_value"
        why = first["msg"].removeprefix("Value error, ")[:300]
        if first["type"] == "literal_error" and isinstance(first["input"], str):
            why = f"this server does not support {first['input'][:100]!r}. {why}"
        if first["type"] == "union_tag_invalid":
            why = f"this server does not support {first['ctx']['tag'][:100]!r}"
            param += ".type"
        raise Fault(code, why, param) from None


def _path(prefix: str, given: Any, steps: tuple[int | str, ...], missing: bool) -> str:
    """Pydantic's steps, less the names of the union members that it tried."""
    names = [prefix] if prefix else []
    for n, step in enumerate(steps, 1):
        if isinstance(given, list) if isinstance(step, int) else _has(given, step):
            given = given[step]
        elif not (missing and n == len(steps)):
            continue
        names.append(str(step)[:100])
    return ".".join(names)


def _has(given: Any, name: str) -> bool:
    return isinstance(given, dict) and name in given


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"
