"""What a client may ask for. What the operator has set stands, unless they allow otherwise."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from offhook.agents.chat import ChatAgent
from offhook.core.call import Agent
from offhook.core.capabilities import capabilities_of
from offhook.core.settings import Settings
from offhook.engines.loaded import LoadedEngines
from offhook.http.errors import Refusal
from offhook.transports.realtime.config import Config
from offhook.transports.realtime.requests import CallItem, MessageItem, OutputItem
from offhook.transports.realtime.wire import Fault


class Plan(NamedTuple):
    """A configuration that the server has agreed to."""

    config: Config
    voice: str | None


@dataclass(frozen=True)
class Rules:
    settings: Settings
    engines: LoadedEngines
    resolve_voice: Callable[[str], Awaitable[str | None]]
    default_agent: bool
    operator: bool = False
    """The request makes a secret, and has the server's key."""
    secret: Config = field(default_factory=Config)
    """What the client's secret holds."""

    def for_operator(self) -> Self:
        """Without a key anyone can make a secret, so it carries no authority."""
        return replace(self, operator=bool(self.settings.api_key))

    async def for_holder(self, secret: Config, agent: Agent) -> Self:
        await self.for_operator().agree(secret, agent)  # another node may have made it
        return replace(self, secret=secret)

    async def agree(self, config: Config, agent: Agent, prefix: str = "session") -> Plan:
        config = self._under_secret(config)
        if config.instructions not in ("", self.secret.instructions):
            self._check_overridable(agent, f"{prefix}.instructions")
        if config.tools:
            self._check_tools(config, agent, f"{prefix}.tools")
            if not config.offered:
                raise Fault("invalid_value", "there is no such tool", f"{prefix}.tool_choice")
        elif config.tool_choice != "auto" and getattr(agent, "tools", None):
            self._check_overridable(agent, param := f"{prefix}.tool_choice")
            if config.tool_choice != "none":
                why = "it can require a client's tool, but not one of the server's agent"
                raise Fault("unsupported_value", why, param)
        try:
            return Plan(config, await self.resolve_voice(config.audio.output.voice_name))
        except Refusal as error:
            raise Fault("invalid_value", str(error), f"{prefix}.audio.output.voice") from None

    def check_item(self, item: MessageItem | CallItem | OutputItem, agent: Agent) -> None:
        """A client answers the calls of its secret's tools, so it may also replay them."""
        if isinstance(item, CallItem):
            if all(tool.name != item.name for tool in self.secret.tools):
                self._check_overridable(agent, "item")
        elif isinstance(item, MessageItem) and item.role == "system":
            self._check_overridable(agent, "item")

    def _under_secret(self, config: Config) -> Config:
        """Stock clients send empty values and "inf" unasked, so those leave the secret's own."""
        if self.settings.realtime_overrides:
            return config
        secret = self.secret
        limits = [n for n in (config.max_output_tokens, secret.max_output_tokens) if n != "inf"]
        kept = {
            "instructions": config.instructions or secret.instructions,
            "tools": config.tools or secret.tools,
            "max_output_tokens": min(limits, default="inf"),
            "tracing": secret.tracing or config.tracing,
        }
        return config.model_copy(update=kept)

    def _check_tools(self, config: Config, agent: Agent, param: str) -> None:
        if config.tools != self.secret.tools:  # their descriptions are instructions too
            self._check_overridable(agent, param, in_secret=bool(self.secret.tools))
        chat = getattr(agent, "model", None) or self.engines.chat
        if not capabilities_of(chat).tools:
            why = "this server's chat model cannot call tools"
            raise Fault("unsupported_value", why, param)
        if len({tool.name for tool in config.tools}) < len(config.tools):
            raise Fault("invalid_value", "two tools have the same name", param)

    def _check_overridable(self, agent: Agent, param: str, in_secret: bool = False) -> None:
        settings, why = self.settings, None
        if not self.default_agent:
            why = "this server runs its own agent"
        elif in_secret or self.secret.instructions:
            why = "the client secret directs the agent"
        elif settings.instructions and not self.operator:
            why = "this server has its own --instructions"
        if why and not settings.realtime_overrides:
            why += ", and offhook was not started with --realtime-overrides"
            raise Fault("not_allowed", why, param)
        if not isinstance(agent, ChatAgent):
            raise Fault("not_allowed", "this server's agent is not a ChatAgent", param)
