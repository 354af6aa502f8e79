"""How many processes serve a machine's calls, and each one's name and share of the settings."""

import math
import sys
from typing import Any

from offhook.cluster import balancer
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.core.workers import usable_cores
from offhook.signaling.phone.tickets import NAME_BYTES

GENERATIONS = 3  # names for each node: its own, and those of two that it replaced and still drain
MANY_CORES = 8
_CALLS_A_WORKER = 32


def count(settings: Settings, cores: int | None = None) -> int:
    """Nodes or workers behind HAProxy. It is 0 for a server that listens for itself."""
    cores = cores or usable_cores()
    if settings.nodes and settings.workers not in (None, "1"):
        raise OffhookError("--nodes and --workers both start several processes; give only one")
    if settings.reload:
        if settings.nodes or settings.workers not in (None, "1"):
            raise OffhookError("--reload runs one process; leave out --nodes and --workers")
        return 0
    listens = settings.sip_port is not None or settings.sip_tls_port is not None
    if (listens or settings.sip_register) and (
        settings.nodes or settings.workers not in (None, "1")
    ):
        raise OffhookError(
            "a SIP port belongs to one process; run several servers behind a SIP proxy"
        )
    if listens or settings.sip_register:
        return 0
    if settings.nodes:
        return cores if settings.nodes == "auto" else int(settings.nodes)
    if settings.workers is None and (cores < MANY_CORES or not _suits_workers(settings)):
        return 0
    if settings.workers in (None, "auto"):
        calls = min(settings.max_calls, len(settings.udp_ports or ()) or settings.max_calls)
        wanted = min(cores, math.ceil(calls / _CALLS_A_WORKER))
    else:
        wanted = min(int(settings.workers), settings.max_calls)
    return wanted if wanted > 1 else 0


def _suits_workers(settings: Settings) -> bool:
    """A named node has a balancer of its own, and the speech API alone waits only on engines."""
    plain = not (settings.node or settings.speech_only or settings.dial_allow)
    return plain and sys.platform == "linux" and balancer.program() is not None


def names(settings: Settings) -> list[str]:
    """Those of the first nodes, then spares. A replacement starts beside the node it replaces."""
    processes = count(settings)
    wanted = [f"{settings.node or 'n'}{n + 1}" for n in range(processes * GENERATIONS)]
    longest = 32 if settings.audiosocket_port is None else NAME_BYTES
    if len(wanted[processes]) > longest:
        raise OffhookError(f"--node is too long: {wanted[processes]} has over {longest} characters")
    return [name for name in wanted if len(name) <= longest]


def share(settings: Settings, public: dict[str, Any]) -> list[Settings]:
    """Each node's settings."""
    processes, ports = count(settings), settings.udp_ports
    threads = settings.threads or usable_cores()
    if ports and len(ports) < processes:
        raise OffhookError(f"--udp-ports has too few ports for {processes} processes")

    def part(whole: range, n: int) -> range:
        return whole[len(whole) * n // processes : len(whole) * (n + 1) // processes]

    def node(n: int, name: str) -> Settings:
        own: dict[str, Any] = {"node": name, "threads": len(part(range(threads), n)) or 1}
        own["udp_ports"] = ports and part(ports, n)
        if not settings.nodes:  # workers are one server, so its limits are for them all
            own["max_calls"] = len(part(range(settings.max_calls), n))
            own["call_rate"] = settings.call_rate / processes
            own["dial_rate"] = settings.dial_rate / processes
            own["calls_per_address"] = math.ceil(settings.calls_per_address / processes)
        return settings.model_copy(update=common | own)

    common = public | {"nodes": None, "workers": "1", "tls_cert": None, "tls_key": None}
    return [node(n, name) for n, name in enumerate(names(settings)[:processes])]
