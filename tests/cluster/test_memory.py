"""Whether the machine has the memory for another node."""

import mmap
import os

import pytest

from offhook.cluster import memory


@pytest.mark.parametrize(
    "free, groups, limits, fits",
    [
        (200, "0::/", {}, True),
        (199, "0::/", {}, False),
        (900, "0::/a/b", {"a/b/memory.max": "max", "a/b/memory.current": 5}, True),
        (900, "0::/a/b", {"a/memory.max": 500, "a/memory.current": 301}, False),
        (900, "0::/", {"memory.max": 500, "memory.current": 300}, True),
        (
            900,
            "7:memory:/docker/abc\n0::/",
            {"memory/memory.limit_in_bytes": 500, "memory/memory.usage_in_bytes": 301},
            False,
        ),
        (900, "0::/", {"memory.max": 500, "memory.current": 500, "inactive_file": 200}, True),
        (900, "0::/", {"memory.max": 500, "memory.current": 500, "inactive_file": 199}, False),
    ],
)
def test_another_node_needs_twice_the_largest_ones_memory(tmp_path, free, groups, limits, fits):
    """All sizes are in pages."""
    files = {
        "proc/meminfo": f"MemFree: 1 kB\nMemAvailable: {free * mmap.PAGESIZE // 1024} kB\n",
        "proc/self/cgroup": groups,
        "proc/1/statm": "9000 100 7",
        "proc/2/statm": "9000 40 7",
    }
    stat = f"anon 7\ninactive_file {limits.get('inactive_file', 0) * mmap.PAGESIZE}\n"
    for name, size in limits.items():
        files[f"sys/fs/cgroup/{name}"] = size if size == "max" else f"{size * mmap.PAGESIZE}\n"
        files[os.path.join("sys/fs/cgroup", os.path.dirname(name), "memory.stat")] = stat
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.holds_another([1, 2, 3], tmp_path) == fits
