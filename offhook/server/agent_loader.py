"""Finding the user's agent from `FILE.py:NAME` or `MODULE:NAME`."""

import functools
import gc
import importlib
import importlib.util
import inspect
import itertools
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from offhook.agents.chat import ChatAgent
from offhook.agents.tools import Tool, Tools
from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.errors import OffhookError, describe

_MAX_SEARCHED = 20_000  # objects
_HOLDERS = (functools.partial, MethodType, CellType, App, Tools, Tool, ChatAgent)


def load_agent(target: str) -> tuple[Agent | App, list[ChatAgent]]:
    """The agent, and the chat agents beside it, which it may use or hand off to."""
    place, colon, name = target.rpartition(":")
    if not (place and colon and name.isidentifier()):
        raise OffhookError(f"name the agent as FILE.py:NAME or MODULE:NAME, not {target!r}")
    module = _import(place)
    if not hasattr(module, name):
        raise OffhookError(f"{place} has nothing named {name}")
    agent = getattr(module, name)
    function = agent.agent if isinstance(agent, App) else agent
    never = (inspect.isclass, inspect.iscoroutinefunction, inspect.isgeneratorfunction)
    if not callable(function) or any(test(function) for test in never):
        raise OffhookError(
            f"{target} is no agent: write `async def {name}(call, said)` and yield the text"
        )
    used = agent.__code__.co_names if inspect.isfunction(agent) else vars(module)
    others = [each for name, each in vars(module).items() if name in used]
    return agent, [each for each in others if isinstance(each, ChatAgent)]


def chat_agents(*roots: object) -> list[ChatAgent]:
    """The chat agents that these agents, their tools and their hooks can reach, to be warmed.

    It follows what functions name and close over, and what containers and objects hold.
    """
    seen: dict[int, Any] = {}
    waiting = deque(roots)
    while waiting and len(seen) < _MAX_SEARCHED:
        if id(thing := waiting.popleft()) not in seen:
            seen[id(thing)] = thing
            waiting += itertools.islice(_references(thing), _MAX_SEARCHED // 20)
    return [each for each in seen.values() if issubclass(type(each), ChatAgent)]


def _references(thing: Any) -> Iterator[object]:
    """Only types are asked, since a proxy object may run code for any attribute."""
    kind = type(thing)
    if issubclass(kind, dict):
        yield from dict.values(thing)
    elif kind in (list, tuple, set, frozenset):
        yield from thing
    elif kind is FunctionType:
        yield from (thing.__defaults__, thing.__kwdefaults__, *(thing.__closure__ or ()))
        if not _is_library(thing.__module__):
            names = list(_names(thing.__code__))
            for found in (thing.__globals__.get(name) for name in names):
                is_module = type(found) is ModuleType
                yield from map(vars(found).get, names) if is_module else [found]
    elif issubclass(kind, type):
        yield from () if _is_library(thing.__module__) else vars(thing).values()
    elif issubclass(kind, _HOLDERS) or not _is_library(kind.__module__):
        yield from gc.get_referents(thing)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in {"offhook", *sys.stdlib_module_names}


def _import(place: str) -> ModuleType:
    path = Path(place).expanduser().resolve()
    is_file = place.endswith(".py")
    if is_file and not path.is_file():
        raise OffhookError(f"there is no file {place}")
    sys.path.insert(0, str(path.parent if is_file else Path.cwd()))
    try:
        if not is_file:
            return importlib.import_module(place)
        spec = importlib.util.spec_from_file_location("__agent__", path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.name == "<module>"][:1]
        raise OffhookError(f"cannot load {place}{''.join(lines)}: {describe(error)}") from error
