"""Whether a Linux machine has the memory for one more node."""

import mmap
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_MARGIN = 2  # a node needs more while it loads, and the others grow with their calls
_GROUPS = (  # of cgroup v2 and v1: how each is listed, its folder, its limit and its use
    ("0:", "sys/fs/cgroup", "memory.max", "memory.current"),
    (r"\d+:memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def holds_another(pids: Iterable[int], root: Path = Path("/")) -> bool:
    """Whether there is room for another process like the largest of these."""
    pages = 0
    for pid in pids:
        with suppress(OSError):  # it has just gone
            pages = max(pages, int((root / f"proc/{pid}/statm").read_bytes().split()[1]))
    return _available(root) >= _MARGIN * pages * mmap.PAGESIZE


def _available(root: Path) -> int:
    """Bytes, within the limits of this process's container or service."""
    words = (root / "proc/meminfo").read_bytes().split()
    free = [int(words[words.index(b"MemAvailable:") + 1]) * 1024]
    listing = (root / "proc/self/cgroup").read_text("utf-8")
    for prefix, folder, *names in _GROUPS:
        for own in map(Path, re.findall(rf"(?m)^{prefix}:/(.*)", listing)):
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # it has no limit
                    limit, used = (int((root / folder / group / n).read_bytes()) for n in names)
                    free.append(limit - used + _cached(root / folder / group))
    return min(free)


def _cached(group: Path) -> int:
    """Bytes of files, such as models and records, that count as used until room is needed."""
    stat = dict(line.split() for line in (group / "memory.stat").read_text("utf-8").splitlines())
    return int(stat.get("total_inactive_file") or stat.get("inactive_file", "0"))  # v1, v2
