"""What a client's configuration does to the call and to its agent."""

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from offhook.agents.chat import ChatAgent
from offhook.agents.tools import Tool, Tools
from offhook.core.call import Agent, Call, ToolRound, is_speculative
from offhook.core.chat import RequiredTool, ToolCall
from offhook.core.speech_model import Voiced
from offhook.runtime.transport import ReplyView
from offhook.transports.realtime.config import Config, Input
from offhook.transports.realtime.rules import Plan


@dataclass
class Outcome:
    """What a reply came to besides its text."""

    reply: ReplyView | None = None
    calls: Sequence[ToolCall] = ()
    cut_short: bool = False


class SessionOverrides:
    """Sets only what a configuration changes, so what a hook or a tool has set stands till then."""

    def __init__(self, call: Call, current_reply: Callable[[], ReplyView | None]) -> None:
        self._call = call
        self._current_reply = current_reply
        self._turns, self._language, self._hints = call.turns, call.language, call.hints
        self._voice = call.voice
        self._input: Input | None = None
        self.plan = Plan(Config(), None)
        """That of the reply in progress, or else of the next."""
        self._outcome = Outcome()

    @property
    def agent(self) -> Agent:
        """The server's own, which a hand-off may have changed."""
        agent = self._call.agent
        return agent.own if isinstance(agent, _Overridden) else agent

    def outcome(self, reply: ReplyView) -> Outcome:
        return self._outcome if self._outcome.reply is reply else Outcome()

    def _new_outcome(self) -> Outcome:
        self._outcome = Outcome(self._current_reply())
        return self._outcome

    def configure_input(self, wanted: Input) -> None:
        call, before, self._input = self._call, self._input, wanted
        if not before or wanted.turn_detection != before.turn_detection:
            call.turns = wanted.turns(self._turns)
        if (asked := wanted.transcription) != (before and before.transcription):
            call.language = (asked and asked.only_language) or self._language
            hints = [*(asked.keywords or ()), asked.prompt] if asked else []
            call.hints = [*self._hints, *filter(None, hints)]

    def configure_output(self, plan: Plan) -> None:
        call, config, before, self.plan = self._call, plan.config, self.plan, plan
        if plan.voice != before.voice:
            call.voice = plan.voice or self._voice
        if config.audio.output.speed != before.config.audio.output.speed:
            call.speed = config.audio.output.speed
        plain = (config.instructions, config.tools, config.tool_choice) == ("", [], "auto")
        if plain and config.max_output_tokens == "inf":
            call.agent = self.agent
        else:
            call.agent = _Overridden(self.agent, config, self._new_outcome)


class _Overridden:
    """The server's agent under a client's instructions. A call of a client's tool ends a reply."""

    def __init__(self, own: Agent, config: Config, new_outcome: Callable[[], Outcome]) -> None:
        self.own = self._agent = own
        self.speculative = is_speculative(own)
        self._config = config
        self._new_outcome = new_outcome
        self._client_tools = False
        if isinstance(own, ChatAgent):
            self._agent = agent = copy.copy(own)
            agent.instructions = config.instructions or own.instructions
            if config.tool_choice == "none":
                agent.tools = Tools([])
            elif config.tools:
                kind = Tool if config.tool_choice == "auto" else _Required
                tools = [kind(f.name, f.description, f.parameters, _unused) for f in config.offered]
                agent.tools, self._client_tools = Tools(tools), True

    async def __call__(self, call: Call, said: str) -> AsyncIterator[str | ToolRound | Voiced]:
        config, outcome, pieces = self._config, self._new_outcome(), 0
        stream = self._agent(call, said)
        try:
            async for item in stream:
                if self._client_tools and isinstance(item, ToolRound):
                    outcome.calls = item.calls if config.parallel_tool_calls else item.calls[:1]
                    return
                if pieces == config.max_output_tokens:
                    outcome.cut_short = True
                    return
                pieces += not (isinstance(item, Voiced) and not item.text)
                yield item
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()


class _Required(Tool):
    @property
    def schema(self) -> dict[str, Any]:
        return RequiredTool(super().schema)


async def _unused(call: Call, arguments: dict[str, Any]) -> str:
    raise AssertionError("the client runs its own tools")
