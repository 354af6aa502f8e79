"""The audio of fixed phrases, such as the greeting, kept so that each is rendered once."""

import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import aclosing
from pickle import dumps, loads
from typing import TypeVar

T = TypeVar("T")

MAX_BYTES = 16 * 2**20
"""About three minutes of speech."""
LIFE = 600.0
"""Seconds. A service's voice may change, or may have had a bad moment."""


class Phrases:
    """The least recently used go first. One phrase may take a quarter of the room."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit, self.size = limit, 0
        self._kept: OrderedDict[Hashable, list[bytes]] = OrderedDict()  # so no reader changes them

    async def say(
        self,
        key: Hashable,
        fresh: AsyncGenerator[T, None],
        is_whole: Callable[[], bool] = lambda: True,
    ) -> AsyncGenerator[T, None]:
        """A clause's pieces as they were kept, or else from `fresh`. Only a whole one is kept."""
        key = key, time.monotonic() // LIFE
        async with aclosing(fresh):
            if key in self._kept:
                self._kept.move_to_end(key)
                for kept in self._kept[key]:
                    yield loads(kept)
                return
            pieces, size = [], 0
            async for piece in fresh:
                if size <= self._limit // 4:
                    pieces.append(dumps(piece))
                    size += len(pieces[-1])
                yield piece
        if 0 < size <= self._limit // 4 and is_whole() and key not in self._kept:
            self._kept[key] = pieces
            self.size += size
        while self.size > self._limit:
            self.size -= sum(map(len, self._kept.popitem(last=False)[1]))
