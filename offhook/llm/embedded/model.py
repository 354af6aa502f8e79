"""The embedded chat model: short spoken replies and tool calls, a token a job."""

from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError

from offhook.core import devices
from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.errors import Failure, describe, first_line
from offhook.core.workers import Workers
from offhook.llm.embedded.caches import MEMORY, Cache, Caches, Ids, Network
from offhook.llm.embedded.calls import CallGrammars
from offhook.llm.embedded.checkpoint import Checkpoint
from offhook.llm.embedded.on_cpu import CpuNetwork
from offhook.llm.embedded.prompt import Prompter
from offhook.llm.embedded.writing import MOST_TOKENS, Writer

_URGENT = 12  # tokens that the caller waits for in silence: about a first clause
_GPU_SHARE = 8  # kept caches may take one part in this of a GPU's memory

Tools = Sequence[dict[str, Any]]


class EmbeddedChat:
    capabilities = Capabilities(embedded=True)

    def __init__(self, model: str, workers: Workers, device: str = "auto") -> None:
        """Download, load and warm an instruction model, given its hub name or folder. Blocks."""
        try:
            checkpoint = Checkpoint(model)
            self._prompter = Prompter(model, checkpoint.context - MOST_TOKENS)
            load = partial(_load, checkpoint, workers.wide)
            network = devices.first_working(load, devices.to_try(device, torch.cuda.is_available()))
        except (ValueError, KeyError, TypeError, TemplateError) as error:
            raise Failure(f"cannot load the chat model {model}", describe(error)) from error
        cache, self._workers, memory = network.new_cache(), workers, MEMORY
        if cache.is_cuda:
            self._workers = workers.for_device()
            memory = torch.cuda.mem_get_info(cache.device)[1] // _GPU_SHARE
        self._caches = Caches(network, memory)
        vocabulary, end = len(network.forward([0], cache, 0)), min(self._prompter.ends, default=0)
        self._grammars = CallGrammars(checkpoint.tokenizer, vocabulary, end)

    async def prime(self, messages: Sequence[Message], tools: Tools = ()) -> None:
        """Read messages that later requests will begin with, when no caller needs the workers."""
        if tools:
            await self._workers.run(partial(self._grammars.begin, tools))
        encode = partial(self._prompter.encode, messages, tools, reply=False)
        prompt, settled = await self._workers.run(encode)
        tokens = np.array(prompt, np.int64)
        with self._caches.lend(tokens, settled) as cache:
            while cache.shared(tokens) < len(tokens):
                await self._workers.run(partial(self._caches.step, cache, tokens))

    async def read_ahead(self, messages: Sequence[Message], tools: Tools = ()) -> None:
        """Read a request whose last message is still being spoken, while a worker is spare."""
        if self._workers.spare:
            begun = partial(self._prompter.begun, messages, tools)
            prompt, settled = await self._workers.run(begun)
            tokens = np.array(prompt, np.int64)
            with self._caches.lend(tokens, settled) as cache:
                while cache.shared(tokens) < len(tokens) and self._workers.spare:
                    await self._workers.run(partial(self._caches.step, cache, tokens))

    async def stream(
        self, messages: Sequence[Message], tools: Tools = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        def begin() -> tuple[list[int], int, Writer]:
            writer = Writer(self._prompter, self._grammars, tools)
            return *self._prompter.encode(messages, tools), writer

        prompt, settled, writer = await self._workers.run(begin, 0.1)
        with self._caches.lend(np.array(prompt, np.int64), settled) as cache:
            while not writer.ended:
                tokens = np.array(prompt + writer.tokens, np.int64)
                slack = 0.1 if len(writer.tokens) < _URGENT else 0.5
                if item := await self._workers.run(
                    partial(self._step, cache, tokens, writer), slack
                ):
                    yield item
        yield Tokens(len(prompt), len(writer.tokens))

    def _step(self, cache: Cache, tokens: Ids, writer: Writer) -> str | ToolCall:
        logits = self._caches.step(cache, tokens)
        return "" if logits is None else writer.write(logits.numpy())


def _load(checkpoint: Checkpoint, threads: int, device: str) -> Network:
    if device == "cpu":
        return warmed(CpuNetwork(checkpoint, threads))
    if not (device.startswith("cuda") and torch.cuda.is_available()):
        raise Failure(f"the chat model cannot run on {device}: no such device")
    try:
        from offhook.llm.embedded import on_gpu  # transformers takes seconds to import

        return warmed(on_gpu.load(checkpoint.folder, checkpoint.context, device))
    except Exception as error:
        raise Failure(f"the chat model cannot run on {device}", first_line(error)) from error


def warmed(network: Network) -> Network:
    cache = network.new_cache()
    for tokens, start in (([0] * 8, 0), ([0], 8)):  # a prompt and a step take different paths
        if not network.forward(tokens, cache, start).isfinite().all():
            raise ValueError("its scores are not finite")
    return network
