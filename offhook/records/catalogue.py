"""The records of a folder, kept in memory so that thousands can be searched at each keystroke."""

import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from offhook.records.format import TIMELINE
from offhook.records.search import Search
from offhook.records.summary import Summary, summarise

BATCH = 250  # new records that one listing reads, so that the newest are shown at once


class Catalogue:
    """`path` is one record or a folder of them. A record is read again only if it has changed."""

    def __init__(self, path: Path) -> None:
        self.single = (path / TIMELINE).exists()
        self._path = path
        self._folder = path.parent if self.single else path
        self._known: dict[str, tuple[tuple[int, int], Summary]] = {}
        self._lock = threading.Lock()

    def find(self, name: str) -> Path | None:
        """A record, by the name of its folder or the id of its call."""
        names = self._names()
        found = [name] if name in names else [each for each in names if each.endswith(f"-{name}")]
        return self._folder / found[0] if found else None

    def listing(self, search: Search, failed: bool, ending: str, limit: int) -> dict[str, Any]:
        """The newest that match. `unread` counts the records that are left for the next listing."""
        with self._lock:
            summaries, unread = self._refresh()
        endings = [summary.ending for summary in summaries]
        found = [
            summary
            for summary, its_ending in zip(summaries, endings, strict=True)
            if ending in ("", its_ending)
            and (summary.failures or not failed)
            and search.matches(summary.folded, summary.tools)
        ]
        rows = [
            {**summary.as_json(), "excerpt": search.excerpt(summary.text, summary.folded)}
            for summary in found[:limit]
        ]
        counts = {"found": len(found), "total": len(summaries) + unread, "unread": unread}
        return {"records": rows, "endings": Counter(endings), **counts}

    def _names(self) -> list[str]:
        return [self._path.name] if self.single else os.listdir(self._folder)

    def _refresh(self) -> tuple[list[Summary], int]:
        known, new = {}, 0
        for name in sorted(self._names(), reverse=True):
            try:
                stat = os.stat(f"{self._folder}/{name}/{TIMELINE}")
            except OSError:
                continue
            entry, version = self._known.get(name), (stat.st_size, stat.st_ctime_ns)
            new += entry is None
            if entry and entry[0] == version:
                known[name] = entry
            elif entry or new <= BATCH:
                known[name] = version, summarise(self._folder / name)
        self._known = known
        return [summary for _, summary in known.values()], max(0, new - BATCH)
