"""Tools for a chat model, from typed functions and from other sources."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pydantic
import pydantic_core

from offhook.core.call import Call
from offhook.core.chat import ToolCall
from offhook.core.errors import Failure, OffhookError, describe
from offhook.core.functions import invoke
from offhook.core.validation import problems, read_object

MAX_RESULT = 32_000  # characters


class UnknownTool(Failure):
    """The model made a name up."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Call, dict[str, Any]], Awaitable[str]]

    @property
    def schema(self) -> dict[str, Any]:
        function = {key: getattr(self, key) for key in ("name", "description", "parameters")}
        return {"type": "function", "function": function}


@runtime_checkable
class ToolSource(Protocol):
    async def list_tools(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None: ...


class Tools:
    def __init__(self, given: Sequence[Callable[..., Any] | Tool | ToolSource]) -> None:
        self._sources = [each for each in given if isinstance(each, ToolSource)]
        fixed = (each for each in given if not isinstance(each, ToolSource))
        self._fixed = _by_name(f if isinstance(f, Tool) else from_function(f) for f in fixed)
        self.known = [tool.schema for tool in self._fixed.values()]
        """The schemas as they were last listed."""

    def __bool__(self) -> bool:
        return bool(self._sources or self._fixed)

    async def list(self) -> dict[str, Tool]:
        listed = [tool for source in self._sources for tool in await source.list_tools()]
        tools = _by_name([*self._fixed.values(), *listed])
        self.known = [tool.schema for tool in tools.values()]
        return tools

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()


async def run_tool(tools: dict[str, Tool], call: Call, asked: ToolCall) -> str:
    if asked.name not in tools:
        why = f"there is no tool named {asked.name!r}; the tools are: {', '.join(tools) or 'none'}"
        raise UnknownTool("unknown tool", why)
    try:
        arguments = read_object(asked.arguments.strip() or "{}", "the input", lenient=True)
    except ValueError as error:
        raise Failure("bad arguments", str(error)) from None
    result = await tools[asked.name].run(call, arguments)
    if len(result) > MAX_RESULT:
        return f"{result[:MAX_RESULT]}\n[cut from {len(result)} characters]"
    return result


def from_function(function: Callable[..., Any]) -> Tool:
    """The docstring describes the tool and the annotations its arguments. A parameter annotated
    as `offhook.Call` gets the call, and the model does not see it."""
    name = getattr(function, "__name__", "")
    if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        raise OffhookError(f"a tool must be a function with a plain name, not {function!r}")
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = [
            each
            for each in inspect.signature(function).parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        for_call = [
            each.name
            for each in parameters
            if hints.get(each.name, Call if each.name == "call" else None) is Call
        ]
        # Fields go by number, since a model keeps names such as `json` and `copy` for itself.
        asked = {f"p{n}": each for n, each in enumerate(parameters) if each.name not in for_call}
        fields: dict[str, Any] = {
            key: (
                typing.Annotated[hints.get(each.name, Any), pydantic.Field(alias=each.name)],
                ... if each.default is each.empty else each.default,
            )
            for key, each in asked.items()
        }
        model = pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
        schema = model.model_json_schema()
    except (NameError, pydantic.PydanticUserError) as error:
        raise OffhookError(f"cannot make a tool of {name}: {describe(error)}") from error

    async def run(call: Call, arguments: dict[str, Any]) -> str:
        try:
            values = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = map(str, problems(error, arguments))
            raise Failure("bad arguments", "; ".join(faults)) from None
        given = {each.name: getattr(values, key) for key, each in asked.items()}
        result = await invoke(function, **given, **dict.fromkeys(for_call, call))
        if result is None or isinstance(result, str):
            return "Done." if result is None else result
        return pydantic_core.to_json(result, fallback=str).decode()

    return Tool(name, inspect.getdoc(function) or "", schema, run)


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise Failure(f"two tools are named {tool.name}")
    return named
