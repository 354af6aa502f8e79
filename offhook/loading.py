"""Finding the user's agent from `FILE.py:NAME` or `MODULE:NAME`."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType

from offhook.agents.chat import ChatAgent
from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.errors import OffhookError, describe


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
