"""What a client's configuration does to the call and to its agent."""

import copy
import inspect
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from offhook.agents.chat import ChatAgent
from offhook.agents.tools import Tool, Tools
from offhook.core.call import Agent, Call, ToolRound, is_speculative
from offhook.core.chat import ToolCall
from offhook.runtime.reply import Reply, current
from offhook.signaling.http import Refusal
from offhook.signaling.realtime.config import Config, Function, Input
from offhook.signaling.realtime.wire import Fault
from offhook.signaling.speech.planning import Planner
from offhook.signaling.switchboard import Switchboard


class Plan(NamedTuple):
    """A configuration that the server has agreed to."""

    config: Config
    voice: str | None


class Rules:
    """What the clients of one server may ask for."""

    def __init__(self, board: Switchboard, default_agent: bool) -> None:
        self._board = board
        self._voices = Planner(board)
        self._trusting = default_agent or board.settings.realtime_overrides

    async def agree(self, config: Config, agent: Agent, prefix: str = "session") -> Plan:
        if config.instructions:
            self.check_directable(agent, f"{prefix}.instructions")
        if config.tool_choice == "none" and getattr(agent, "tools", None):
            self.check_directable(agent, f"{prefix}.tool_choice")
        own_tools = config.tool_choice == "auto" and not config.tools
        if own_tools and getattr(agent, "tools", None) and not config.parallel_tool_calls:
            why = "it can limit a client's tools, but not those of the server's agent"
            raise Fault("unsupported_value", why, f"{prefix}.parallel_tool_calls")
        if config.tools:
            self.check_directable(agent, param := f"{prefix}.tools")
            chat = getattr(agent, "model", None) or self._board.engines.chat
            if not getattr(chat, "calls_tools", True):
                why = "the embedded chat model cannot call tools; start offhook with --llm-url"
                raise Fault("unsupported_value", why, param)
            if len({tool.name for tool in config.tools}) < len(config.tools):
                raise Fault("invalid_value", "two tools have the same name", param)
        try:
            return Plan(config, await self._voices.voice(config.audio.output.voice_name))
        except Refusal as error:
            raise Fault("invalid_value", str(error), f"{prefix}.audio.output.voice") from None

    def check_directable(self, agent: Agent, param: str) -> None:
        if not self._trusting:
            why = "this server runs its own agent, and was not started with --realtime-overrides"
            raise Fault("not_allowed", why, param)
        if not isinstance(agent, ChatAgent):
            raise Fault("not_allowed", "this server's agent is not a ChatAgent", param)


@dataclass
class Outcome:
    """What a reply came to besides its text."""

    reply: Reply | None = None
    calls: Sequence[ToolCall] = ()
    cut_short: bool = False


class Direction:
    """Sets only what a configuration changes, so what a hook or a tool has set stands till then."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._turns, self._language, self._hints = call.turns, call.language, call.hints
        self._voice = call.voice
        self._input: Input | None = None
        self._plan = Plan(Config(), None)
        self._outcome = Outcome()

    @property
    def agent(self) -> Agent:
        """The server's own, which a hand-off may have changed."""
        agent = self._call.agent
        return agent.own if isinstance(agent, _Directed) else agent

    def outcome(self, reply: Reply) -> Outcome:
        return self._outcome if self._outcome.reply is reply else Outcome()

    def listen(self, wanted: Input) -> None:
        call, before, self._input = self._call, self._input, wanted
        if not before or wanted.turn_detection != before.turn_detection:
            call.turns = wanted.turns(self._turns)
        if (asked := wanted.transcription) != (before and before.transcription):
            call.language = (asked and asked.language) or self._language
            hints = [*(asked.keywords or ()), asked.prompt] if asked else []
            call.hints = [*self._hints, *filter(None, hints)]

    def speak(self, plan: Plan) -> None:
        call, config, before, self._plan = self._call, plan.config, self._plan, plan
        if plan.voice != before.voice:
            call.voice = plan.voice or self._voice
        if config.audio.output.speed != before.config.audio.output.speed:
            call.speed = config.audio.output.speed
        plain = (config.instructions, config.tools, config.tool_choice) == ("", [], "auto")
        if plain and config.max_output_tokens == "inf":
            call.agent = self.agent
        else:
            call.agent = _Directed(self.agent, config, self._outcome)


class _Directed:
    """The server's agent under a client's instructions. A call of a client's tool ends a reply."""

    def __init__(self, own: Agent, config: Config, outcome: Outcome) -> None:
        self.own = self._agent = own
        self.speculative = is_speculative(own)
        self._config = config
        self._outcome = outcome
        self._client_tools = False
        if isinstance(own, ChatAgent):
            self._agent = agent = copy.copy(own)
            agent.instructions = config.instructions or own.instructions
            if config.tool_choice == "none":
                agent.tools = Tools([])
            elif config.tools:
                agent.tools, self._client_tools = Tools([_ClientTools(config.tools)]), True

    async def __call__(self, call: Call, said: str) -> AsyncIterator[str | ToolRound]:
        config, outcome, pieces = self._config, self._outcome, 0
        outcome.reply, outcome.calls, outcome.cut_short = current.get(), (), False
        stream = self._agent(call, said)
        try:
            async for item in stream:
                if self._client_tools and isinstance(item, ToolRound):
                    outcome.calls = item.calls if config.parallel_tool_calls else item.calls[:1]
                    return
                if pieces == config.max_output_tokens:
                    outcome.cut_short = True
                    return
                pieces += 1
                yield item
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()


@dataclass(frozen=True)
class _ClientTools:
    functions: Sequence[Function]

    async def list_tools(self) -> Sequence[Tool]:
        return [Tool(f.name, f.description, f.parameters, _not_here) for f in self.functions]

    async def aclose(self) -> None:
        pass


async def _not_here(call: Call, arguments: dict[str, Any]) -> str:
    raise AssertionError("the client runs its own tools")
