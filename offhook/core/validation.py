"""Reading JSON from outside, and saying what is wrong with it.

A message from here may quote the input. It is for whoever sent that input, or a `detail`.
"""

import codecs
import json
from dataclasses import dataclass
from typing import Any

import pydantic_core

_MAX_PROBLEMS = 50
_MAX_STEP = 100  # characters
_MAX_MESSAGE = 300


def read_json(data: str | bytes, *, lenient: bool = False, **hooks: Any) -> Any:
    """The value, or a `ValueError`. A byte order mark is skipped.

    `lenient` is for what a model or a service wrote. It lets NaN, infinities, half a surrogate
    pair, broken UTF-8 and nesting over 200 deep through, and takes the `hooks` of `json.loads`.
    """
    if not lenient:
        raw = data.encode() if isinstance(data, str) else data
        return pydantic_core.from_json(raw.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    text = data if isinstance(data, str) else data.decode(errors="replace")
    try:
        return json.loads(text.removeprefix("\ufeff"), **hooks)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_object(data: str | bytes, what: str, *, lenient: bool = False) -> dict[str, Any]:
    """A JSON object, or a `ValueError` whose message is a sentence about `what`."""
    try:
        value = read_json(data, lenient=lenient)
    except ValueError as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    return value


@dataclass(frozen=True)
class Problem:
    """What is wrong with one field. `str()` gives "items.0.speed: Input should be..."."""

    path: tuple[str, ...]
    message: str
    kind: str
    """Pydantic's name for it, such as "missing", "extra_forbidden" or "literal_error"."""
    input: Any
    context: dict[str, Any]

    @property
    def field(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


def problems(error: pydantic_core.ValidationError, given: Any = None) -> list[Problem]:
    """One problem for each bad field, in order.

    With `given`, the value that was validated, paths leave out the names of a union's members,
    and of those members the one that had the right type speaks, as it has the most to say.
    """
    found = [
        Problem(
            _path(each, given),
            each["msg"].removeprefix("Value error, ")[:_MAX_MESSAGE],
            each["type"],
            each["input"],
            each.get("ctx", {}),
        )
        for each in error.errors(include_url=False)[:_MAX_PROBLEMS]
    ]
    telling = [each.path for each in found if not each.kind.endswith("_type")]
    by_path: dict[tuple[str, ...], Problem] = {}
    for each in found:
        outdone = any(path[: len(each.path)] == each.path for path in telling)
        if not (each.kind.endswith("_type") and outdone):
            by_path.setdefault(each.path, each)
    return list(by_path.values())


def _path(error: pydantic_core.ErrorDetails, given: Any) -> tuple[str, ...]:
    steps = list(error["loc"])
    if given is not None:
        steps = []
        for n, step in enumerate(error["loc"], 1):
            is_index = isinstance(given, list) and isinstance(step, int) and step < len(given)
            if is_index or (isinstance(given, dict) and step in given):
                given = given[step]
                steps.append(step)
            elif error["type"] == "missing" and n == len(error["loc"]):
                steps.append(step)
    return tuple(str(step)[:_MAX_STEP] for step in steps)
