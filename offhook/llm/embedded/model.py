"""The embedded chat model: short spoken replies, a token a job."""

import re
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from safetensors import SafetensorError

from offhook.core import devices
from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.errors import BackendError, Failure, describe, first_line
from offhook.core.workers import Workers
from offhook.llm.embedded.caches import Cache, Caches, Ids, Network
from offhook.llm.embedded.checkpoint import Checkpoint
from offhook.llm.embedded.llama import Llama
from offhook.llm.embedded.llama_int8 import LlamaInt8
from offhook.llm.embedded.prompt import Prompter

SOFT_CAP = 32  # tokens, after which a reply stops at the end of a sentence
HARD_CAP = 120
_URGENT = 12  # tokens that the caller waits for in silence: about a first clause
_PENALTY = 1.5  # off the logit of a token, for each time after its first that the reply holds it
LOOP = 6  # no run of this many tokens comes twice in a reply
_SENTENCE_END = re.compile(r"""[.!?…。！？।؟]["'”’)]*$""")
_NOT_AN_END = re.compile(r"(\b[A-Z][a-z]{0,2}|\.[a-z]|(^|\n)\d+)\.$")  # Dr., p.m., a list's 2.


class EmbeddedChat:
    capabilities = Capabilities(tools=False, embedded=True)

    def __init__(self, model: str, workers: Workers, device: str = "auto") -> None:
        """Download, load and warm a Llama-family model, given its hub name or folder. Blocks."""
        self._workers = workers
        try:
            checkpoint = Checkpoint(model)
            self._context = checkpoint.context
            self._prompter = Prompter(model, checkpoint.context - HARD_CAP)
            load = partial(_load, checkpoint, workers.wide)
            network = devices.first_working(load, devices.to_try(device, torch.cuda.is_available()))
        except (ValueError, KeyError, TypeError, SafetensorError, TemplateError) as error:
            raise Failure(f"cannot load the chat model {model}", describe(error)) from error
        self._caches = Caches(network)

    async def prime(self, messages: Sequence[Message]) -> None:
        """Read messages that later requests will begin with, when no caller needs the workers."""
        prompt, settled = await self._workers.run(partial(self._prompter.encode, messages, False))
        tokens = np.array(prompt, np.int64)
        with self._caches.lend(tokens, settled) as cache:
            while cache.shared(tokens) < len(tokens):
                await self._workers.run(partial(self._caches.step, cache, tokens))

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        """Read a request whose last message is still being spoken, while a worker is spare."""
        if self._workers.spare:
            prompt, settled = await self._workers.run(partial(self._prompter.begun, messages))
            tokens = np.array(prompt, np.int64)
            with self._caches.lend(tokens, settled) as cache:
                while cache.shared(tokens) < len(tokens) and self._workers.spare:
                    await self._workers.run(partial(self._caches.step, cache, tokens))

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        if tools:
            raise BackendError("the embedded chat model cannot call tools; use --llm-url")
        prompt, settled = await self._workers.run(partial(self._prompter.encode, messages), 0.1)
        tokens = np.array(prompt, np.int64)
        decoder = self._prompter.tokenizer.decode_stream()
        reply: list[int] = []
        text = ""
        with self._caches.lend(tokens, settled) as cache:
            while len(reply) < HARD_CAP and len(tokens) <= self._context:
                slack = 0.1 if len(reply) < _URGENT else 0.5
                token = await self._workers.run(partial(self._step, cache, tokens, reply), slack)
                if token is None:
                    continue
                if token in self._prompter.special:
                    break
                delta = decoder.step(token) or ""
                if len(reply) >= SOFT_CAP and between_sentences(text, delta):
                    break
                reply.append(token)
                tokens = np.append(tokens, token)
                text += delta
                if delta:
                    yield delta
        yield Tokens(len(prompt), len(reply))

    def _step(self, cache: Cache, tokens: Ids, reply: list[int]) -> int | None:
        """The likeliest next token that is no loop, or None while the prompt is being read."""
        logits = self._caches.step(cache, tokens)
        if logits is None:
            return None
        scores = logits.numpy()
        if not reply:  # a caller is never answered with nothing
            scores[list(self._prompter.special)] = -np.inf
        return choose(scores, reply, self._prompter.digits)


def _load(checkpoint: Checkpoint, threads: int, device: str) -> Network:
    if device == "cpu":
        return warmed(LlamaInt8(checkpoint, threads))
    if not (device.startswith("cuda") and torch.cuda.is_available()):
        raise Failure(f"the chat model cannot run on {device}: no such device")
    try:
        native_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
        precision = torch.bfloat16 if native_bf16 else torch.float16
        return warmed(Llama(checkpoint, torch.device(device), precision))
    except Exception as error:
        raise Failure(f"the chat model cannot run on {device}", first_line(error)) from error


def warmed(network: Network) -> Network:
    cache = network.new_cache()
    for tokens, start in (([0] * 8, 0), ([0], 8)):  # a prompt and a step take different paths
        if not network.forward(tokens, cache, start).isfinite().all():
            raise ValueError("its scores are not finite")
    return network


def choose(scores: np.ndarray, reply: list[int], digits: set[int]) -> int:
    tail = reply[1 - LOOP :]
    for n, token in enumerate(reply):
        if token in digits:  # numbers really do repeat, and must be read back as they were
            continue
        if token in reply[:n]:
            scores[token] -= _PENALTY
        if n >= LOOP - 1 and reply[n + 1 - LOOP : n] == tail:
            scores[token] = -np.inf
    return int(scores.argmax())


def between_sentences(text: str, delta: str) -> bool:
    if text.endswith(("。", "！", "？")):
        return True
    ended = _SENTENCE_END.search(text) and not _NOT_AN_END.search(text)
    return bool(ended) and delta[:1].isspace()
