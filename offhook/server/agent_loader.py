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

from offhook.agents.chat import INSTRUCTIONS, ChatAgent
from offhook.agents.speech import SpeechAgent
from offhook.agents.tools import Tool, Tools
from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings
from offhook.server.agent_files import FreshLoader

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


def as_app(agent: Agent | App | None, settings: Settings) -> App:
    """With no agent, the default one."""
    if agent and settings.instructions:
        raise OffhookError("--instructions is for the default agent; give yours its own")
    kind = SpeechAgent if settings.speech_model else ChatAgent
    agent = agent or kind(settings.instructions or INSTRUCTIONS)
    return agent if isinstance(agent, App) else App(agent)


def file_of(place: str) -> Path | None:
    """None if it names a module."""
    return Path(place).expanduser().resolve() if place.endswith(".py") else None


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
    path = file_of(place)
    if path and not path.is_file():
        raise OffhookError(f"there is no file {place}")
    folder = path.parent if path else Path.cwd()
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    try:
        if not path:
            return importlib.import_module(place)
        loader = FreshLoader("__agent__", str(path))
        spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
        assert spec
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:
        where = _where(error, folder)
        raise OffhookError(f"cannot load {place}{where}: {describe(error)}") from error


def _where(error: BaseException, folder: Path) -> str:
    """The line of the agent's file, and that of the module beside it in which the error arose."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    if not frames:
        return ""
    inner = Path(frames[-1].filename)
    beside = len(frames) > 1 and inner.is_relative_to(folder)
    deeper = f", in {inner.relative_to(folder)}, line {frames[-1].lineno}" if beside else ""
    return f", line {frames[0].lineno}{deeper}"
