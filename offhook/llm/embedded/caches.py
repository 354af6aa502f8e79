"""Attention caches kept between requests, so that a turn pays only for its new tokens.

A request names no call, so a cache is found by its tokens. Every step first checks the cache
against the request's own tokens and uses only what they share: no call can see another's text,
whichever cache it is given and whatever a cancelled job still does.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

Ids = NDArray[np.int64]

CHUNK = 48  # tokens in one step, which cannot be interrupted
MEMORY = 1536 * 2**20  # bytes of caches kept, beyond which the least recently used go


class Network(Protocol):
    def new_cache(self) -> torch.Tensor:
        """Keys and values, with the positions in the last dimension but one."""

    def forward(self, tokens: Sequence[int], cache: torch.Tensor, start: int) -> torch.Tensor:
        """Put `tokens` in the cache from position `start`, and return the next token's logits."""


@dataclass(eq=False)
class Cache:
    tokens: Ids = field(default_factory=lambda: np.zeros(0, np.int64))
    state: torch.Tensor | None = None
    settled: float = math.inf
    """A request that shares this many tokens is taken to be from the same call."""
    lent: bool = False
    running: threading.Lock = field(default_factory=threading.Lock)

    def shared(self, tokens: Ids) -> int:
        own = self.tokens[: len(tokens)]
        different = np.flatnonzero(own != tokens[: len(own)])
        return int(different[0]) if len(different) else len(own)


class Caches:
    def __init__(self, network: Network, memory: int = MEMORY) -> None:
        self._network = network
        self._capacity = max(2, memory // network.new_cache().nbytes)
        self.kept: list[Cache] = []  # least recently used first; replaced, never changed
        self._rewinding = threading.Lock()  # keeps a cache's tokens true while they are copied

    @contextmanager
    def lend(self, tokens: Ids, settled: int) -> Iterator[Cache]:
        """A cache for one request: its call's own if there is one. Use it on the event loop."""
        idle = [cache for cache in self.kept if not cache.lent]
        own = [c for c in idle if c.shared(tokens) >= min(c.settled, len(c.tokens))]
        if own:
            cache = max(own, key=lambda cache: cache.shared(tokens))
        elif idle and len(self.kept) >= self._capacity:
            cache = idle[0]
        else:
            cache = Cache()
        cache.lent, cache.settled = True, settled
        self.kept = [*(other for other in self.kept if other is not cache), cache]
        try:
            yield cache
        except (torch.OutOfMemoryError, MemoryError):  # what is only kept makes room
            self.kept = [other for other in self.kept if other.lent and other is not cache]
            raise
        finally:
            cache.lent = False
            if len(self.kept) > self._capacity:
                oldest = next((cache for cache in self.kept if not cache.lent), None)
                self.kept = [other for other in self.kept if other is not oldest]

    def step(self, cache: Cache, tokens: Ids) -> torch.Tensor | None:
        """Read on through `tokens`, on a worker. At their end, return the next token's logits."""
        with cache.running:
            if cache.state is None:
                cache.state = self._network.new_cache()
            with self._rewinding:
                best = max([cache, *self.kept], key=lambda other: other.shared(tokens[:-1]))
                held, start = cache.shared(tokens[:-1]), best.shared(tokens[:-1])
                cache.tokens = tokens[:held]  # still true if the copy fails halfway
                if best is not cache and best.state is not None:
                    cache.state[..., held:start, :] = best.state[..., held:start, :]
                cache.tokens = tokens[:start]
            end = min(start + CHUNK, len(tokens))
            logits = self._network.forward(tokens[start:end].tolist(), cache.state, start)
            cache.tokens = tokens[:end]
            return logits if end == len(tokens) else None
