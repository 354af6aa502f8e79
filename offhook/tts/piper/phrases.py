"""The audio of fixed phrases, such as the greeting, kept so that each is rendered once."""

from collections import OrderedDict
from collections.abc import AsyncGenerator, Hashable
from contextlib import aclosing
from dataclasses import replace

from offhook.core.synthesizer import AudioDelta

MAX_BYTES = 16 * 2**20
"""About three minutes of speech."""

_OVERHEAD = 1024  # bytes counted for a delta or a word, so that silent phrases are bounded too


class Phrases:
    """The least recently used go first. One phrase may take a quarter of the room."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit, self.size = limit, 0
        self._kept: OrderedDict[Hashable, tuple[list[AudioDelta], int]] = OrderedDict()

    async def say(
        self, key: Hashable, index: int, fresh: AsyncGenerator[AudioDelta, None]
    ) -> AsyncGenerator[AudioDelta, None]:
        """Clause `index` as it was kept, or else from `fresh`. Only a whole clause is kept."""
        async with aclosing(fresh):
            if key in self._kept:
                self._kept.move_to_end(key)
                for delta in self._kept[key][0]:
                    yield replace(delta, audio=delta.audio.copy(), clause=index)
                return
            deltas, size = [], 0
            async for delta in fresh:
                size += delta.audio.nbytes + _OVERHEAD * (1 + len(delta.words))
                if size <= self._limit // 4:
                    deltas.append(replace(delta, audio=delta.audio.copy()))
                    if delta.last:
                        self._keep(key, deltas, size)
                yield delta

    def _keep(self, key: Hashable, deltas: list[AudioDelta], size: int) -> None:
        if key not in self._kept:  # another call may have said it meanwhile
            self._kept[key] = deltas, size
            self.size += size
        while self.size > self._limit:
            _, (_, freed) = self._kept.popitem(last=False)
            self.size -= freed
