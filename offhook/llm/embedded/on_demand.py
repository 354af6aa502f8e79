"""The embedded chat model, loaded only once something uses it: many agents never do."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.functions import invoke
from offhook.core.workers import Workers
from offhook.engines.spec import EngineSpec

if TYPE_CHECKING:
    from offhook.llm.embedded.model import EmbeddedChat

log = logging.getLogger(__name__)

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


class OnDemandChat:
    def __init__(self, spec: EngineSpec, workers: Workers) -> None:
        # An outage must not hand an agent's tools to a model that it was never tried with.
        self.capabilities = Capabilities(tools=not spec.is_fallback, embedded=True)
        self._name = spec.model or DEFAULT_MODEL
        self._device = spec.settings.device
        self._workers = workers
        self._loading: asyncio.Future[EmbeddedChat] | None = None

    async def warm(self, openings: Sequence[tuple[str, Sequence[dict[str, Any]]]]) -> None:
        """Given each agent's instructions and tools."""
        model = await self._model()
        for text, tools in openings:
            offered = tools if self.capabilities.tools else ()
            await model.prime([{"role": "system", "content": text}], offered)

    async def read_ahead(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> None:
        await (await self._model()).read_ahead(messages, tools)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        async with aclosing((await self._model()).stream(messages, tools)) as stream:
            async for item in stream:
                yield item

    async def _model(self) -> "EmbeddedChat":
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = asyncio.ensure_future(invoke(self._load))
        return await asyncio.shield(self._loading)

    def _load(self) -> "EmbeddedChat":
        log.info("loading the chat model %s", self._name)
        from offhook.llm.embedded.model import EmbeddedChat  # imports torch

        return EmbeddedChat(self._name, self._workers, self._device)
