"""Loads the agent and its engines once, and plays every scenario against them."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack

from offhook.core.settings import Settings
from offhook.engines.spec import engine_spec
from offhook.evals import replay
from offhook.evals.play import Play, Setup
from offhook.evals.results import ScenarioResult
from offhook.evals.scenarios import Persona, Scenario
from offhook.records.recorder import Recorder
from offhook.server.agent_loader import chat_agents, load_agent
from offhook.server.engine_loader import Engines

log = logging.getLogger(__name__)


async def play_all(
    target: str,
    scenarios: Sequence[Scenario],
    settings: Settings,
    caller_llm: str | None = None,
    judge_llm: str | None = None,
) -> AsyncGenerator[ScenarioResult, None]:
    """Calls run one at a time, so that none adds to another's waits."""
    replays = [replay.read(each.replay, each.audio) if each.replay else None for each in scenarios]
    agent, others = load_agent(target)
    agents = chat_agents(agent, *others)
    _warn_of_small_model(scenarios, settings, caller_llm, judge_llm)
    engines = Engines()
    async with AsyncExitStack() as stack:
        recorder = Recorder(settings.record_dir) if settings.record_dir else None
        for owned in (engines, recorder, *(each.tools for each in agents)):
            if owned:
                stack.push_async_callback(owned.aclose)
        tools = {name for each in agents for name in await each.tools.list()}
        _warn_of_unknown_tools(scenarios, tools)
        if any(each.audio for each in scenarios):
            await engines.load(settings, agents)
        else:
            await engines.load_chat(settings, agents)
            await engines.warm(agents)
        models = [await engines.directory.get("llm", name) for name in (caller_llm, judge_llm)]
        setup = Setup(agent, settings, engines, models[0], models[1], recorder)
        for scenario, recorded in zip(scenarios, replays, strict=True):
            yield ScenarioResult(
                name=scenario.name,
                audio=scenario.audio,
                pass_rate=scenario.pass_rate,
                calls=[await Play(setup, scenario, recorded).run() for _ in range(scenario.repeat)],
                recorded=recorded.lines if recorded else [],
            )


def _warn_of_small_model(
    scenarios: Sequence[Scenario], settings: Settings, caller_llm: str | None, judge_llm: str | None
) -> None:
    if (chat := engine_spec(settings, "llm")).embedded and not chat.model:
        small = "the default chat model is too small to %s well; give a larger one with %s"
        if not caller_llm and any(isinstance(each.caller, Persona) for each in scenarios):
            log.warning(small, "play a caller", "--caller-llm")
        if not judge_llm and any(e.judge for each in scenarios for e in each.expectations):
            log.warning(small, "judge", "--judge-llm")


def _warn_of_unknown_tools(scenarios: Sequence[Scenario], known: set[str]) -> None:
    """A misspelt `not_called` would always pass. It is no error, as a call may make its own."""
    expectations = [expect for each in scenarios for expect in each.expectations]
    named = {name for each in expectations for name, _ in (*each.called, *each.not_called)}
    for name in sorted(named - known) if known else ():
        log.warning("the agent has no tool named %s; it has %s", name, ", ".join(sorted(known)))
