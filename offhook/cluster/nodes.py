"""`--nodes` and `--workers`: several nodes on one machine, kept running behind one HAProxy.

Workers are nodes that share their embedded engines, which run in one further process.
"""

import asyncio
import logging
import pickle
import secrets
import signal
import socket
import sys
import tempfile
from asyncio.subprocess import Process
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from offhook.cluster import memory, overview, shared_engines
from offhook.cluster.balancer import Balancer, program
from offhook.cluster.layout import names, share
from offhook.cluster.node import NodeConfig
from offhook.cluster.processes import HEARTBEAT, ended, python, send, spawn
from offhook.core.coroutines import first, together
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings
from offhook.http import access
from offhook.http.listener import listen, local_url
from offhook.observing import logs

log = logging.getLogger(__name__)

MISSED_BEATS = 60  # after which a node counts as stuck
_CHECKED = 1.0  # seconds in which HAProxy checks every node twice
_POLL = 0.2  # between checks of whether a node has died
_LONGEST_PAUSE = 30.0  # between tries at a node that will not start


def run(agent: str | None, settings: Settings) -> None:
    shared, flag = not settings.nodes, "--nodes" if settings.nodes else "--workers"
    if sys.platform != "linux":
        raise OffhookError(f"{flag} runs only on Linux; leave it out to run one server")
    if not program():
        raise OffhookError(f"{flag} needs the program haproxy, 2.6 or later, and it is not on PATH")
    logs.configure(settings)
    access.check_exposure(settings)
    with ExitStack() as stack:
        http, audio = stack.enter_context(listen(settings.host, settings.port)), None
        public: dict[str, Any] = dict(zip(("host", "port"), http.getsockname(), strict=False))
        if settings.audiosocket_port is not None:
            audio = listen(settings.audiosocket_host, settings.audiosocket_port)
            public["audiosocket_port"] = stack.enter_context(audio).getsockname()[1]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="offhook-")))
        signing_key = secrets.token_hex()
        shares = share(settings, public)
        nodes = [NodeConfig(agent, each, folder, signing_key, shared) for each in shares]
        balancer = Balancer(settings, folder, names(settings), http, audio)
        url = local_url(settings, public["host"], public["port"])
        work = [_Cluster(nodes, names(settings), url).run(balancer)]
        if shared:
            log.info("starting %d workers, each with its own copy of the agent", len(nodes))
            listener = stack.enter_context(shared_engines.listen(folder))
            work.append(shared_engines.keep_running(settings, listener, MISSED_BEATS))
        asyncio.run(first(*work))


class _Cluster:
    def __init__(self, nodes: list[NodeConfig], names: list[str], url: str) -> None:
        self._nodes = nodes  # those that take new calls
        self._names = names
        self._url = url
        self._children: dict[str, Process] = {}  # the last that was started under each name
        self._starting: set[str] = set()
        self._changing = [asyncio.Lock() for _ in nodes]
        self._watchdogs: dict[str, asyncio.Task[None]] = {}
        self._roll = asyncio.Event()
        self._stopping = asyncio.Event()
        self._hang_up = asyncio.Event()
        self._force = asyncio.Event()

    async def run(self, balancer: Balancer) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._roll.set)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._on_stop, number)
        async with overview.serving(self._nodes[0].folder, self._running):
            balancing = asyncio.create_task(balancer.run())
            try:
                await first(self._serve(), self._stopping.wait(), asyncio.wait([balancing]))
            finally:
                await self._stop_nodes()
                if not self._hang_up.is_set():
                    await first(balancer.stop(signal.SIGUSR1), self._hang_up.wait())
                await balancer.stop(signal.SIGKILL)
                await balancing

    def _on_stop(self, number: int) -> None:
        if self._hang_up.is_set():
            self._force.set()
        if number == signal.SIGINT or self._stopping.is_set():
            self._hang_up.set()
        self._stopping.set()

    async def _stop_nodes(self) -> None:
        """Each node keeps its own deadlines, so only a signal to this process hurries them."""
        children = self._children.values()
        for number, hurry in [(signal.SIGTERM, self._hang_up), (signal.SIGINT, self._force)]:
            if not hurry.is_set():
                send(number, children)
                await first(ended(children), hurry.wait())
        send(signal.SIGKILL, children)
        await ended(children)

    def _alive(self) -> dict[str, Process]:
        return {name: child for name, child in self._children.items() if child.returncode is None}

    def _running(self) -> dict[str, bool]:
        """Whether each node runs, among those that have calls or ought to take them."""
        running = {name: True for name in self._alive() if name not in self._starting}
        return {config.name: False for config in self._nodes} | running

    def _draining(self) -> list[Process]:
        current = {*self._starting, *(config.name for config in self._nodes)}
        return [child for name, child in self._alive().items() if name not in current]

    async def _serve(self) -> None:
        await self._start(0, self._nodes[0])  # alone, so that models are fetched and converted once
        slots = range(len(self._nodes))
        await together(*(self._start(slot, self._nodes[slot]) for slot in slots[1:]))
        print(f"offhook is ready: open {self._url}", flush=True)
        await together(self._restart_on_request(), *map(self._keep, slots))

    async def _start(self, slot: int, config: NodeConfig) -> None:
        """Returns once the node has taken that slot, and HAProxy has seen that it is ready."""
        loop = asyncio.get_running_loop()
        self._starting.add(config.name)
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        try:
            with theirs:
                command = [*python(), "-m", "offhook.cluster.node", str(theirs.fileno())]
                child = await spawn(command, [theirs.fileno()])
            self._children[config.name] = child
            why = b""
            with suppress(ConnectionError):
                await loop.sock_sendall(ours, pickle.dumps(config))
                why = await loop.sock_recv(ours, 4096)
            if not why.startswith(b"\n"):
                status = await child.wait()
                cause = why.decode().strip() or f"it exited with status {status}"
                raise OffhookError(f"node {config.name} cannot start: {cause}")
        except BaseException:
            ours.close()
            raise
        finally:
            self._starting.remove(config.name)
        self._nodes[slot] = config
        self._watchdogs[config.name] = asyncio.create_task(_watchdog(config.name, child, ours))
        await asyncio.sleep(_CHECKED)
        log.info("node %s is ready, as process %d", config.name, child.pid)

    async def _keep(self, slot: int) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(_POLL + pause)  # a rolling restart changes which process to watch
            async with self._changing[slot]:
                config = self._nodes[slot]
                if (status := self._children[config.name].returncode) is None:
                    pause = 0.0
                    continue
                log.warning("node %s is down (status %d)", config.name, status)
                try:
                    await self._start(slot, config)
                    pause = 0.0
                except OffhookError as error:
                    pause = min(2 * pause + 1, _LONGEST_PAUSE)
                    log.error("%s", describe(error))

    async def _restart_on_request(self) -> None:
        while await self._roll.wait():
            self._roll.clear()
            try:
                for slot in range(len(self._nodes)):
                    await self._replace(slot)
            except OffhookError as error:
                log.error("the rolling restart was abandoned: %s", describe(error))
                continue
            log.info("new calls now get the new code; old nodes left: %d", len(self._draining()))
            await first(ended(self._draining()), self._roll.wait())
            if not self._roll.is_set():
                log.info("the rolling restart is complete")

    async def _replace(self, slot: int) -> None:
        """The new node starts beside the old one, so a failure to start costs nothing."""
        while True:
            name = await self._free_name()
            draining = self._draining()
            try:
                async with self._changing[slot]:
                    old = self._children[self._nodes[slot].name]
                    await self._start(slot, self._nodes[slot].named(name))
                break
            except OffhookError as error:
                if slot == 0 or not draining:
                    raise
                # The code has started once, so old nodes may hold what it lacks: a GPU's memory.
                log.warning("%s; trying again once an old node has left", describe(error))
                await first(*(child.wait() for child in draining))
        send(signal.SIGTERM, [old])

    async def _free_name(self) -> str:
        """A name for one more node. Beside old nodes, it waits until there is the memory too."""
        waiting = False
        while True:
            alive = self._alive()
            taken = {*alive, *(config.name for config in self._nodes)}
            free = [name for name in self._names if name not in taken]
            pids = [child.pid for child in alive.values()]
            if free and (not self._draining() or memory.holds_another(pids)):
                return free[0]
            if not waiting:
                waiting, lacking = True, "memory" if free else "a name"
                log.info("the rolling restart waits for an old node to free %s", lacking)
            await asyncio.sleep(_POLL)


async def _watchdog(name: str, child: Process, beats: socket.socket) -> None:
    """Kill a node that is stuck. Beats are counted, since this process may be paused itself."""
    missed = 0
    with beats:
        while child.returncode is None and missed < MISSED_BEATS:
            await asyncio.sleep(HEARTBEAT)
            missed += 1
            with suppress(OSError):  # nothing has come
                missed = 0 if beats.recv(4096) else missed
    if child.returncode is None:
        log.error("node %s has been stuck for %g s, and is killed", name, missed * HEARTBEAT)
        send(signal.SIGKILL, [child])
