"""`offhook serve --nodes`: several nodes on one machine, kept running behind one HAProxy."""

import asyncio
import ctypes
import logging
import pickle
import secrets
import signal
import socket
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from offhook.cluster import balancer
from offhook.cluster.node import Orders
from offhook.core.errors import OffhookError
from offhook.core.workers import usable_cores
from offhook.observing import logs
from offhook.settings import Settings
from offhook.signaling import access
from offhook.signaling.phone.tickets import NAME_BYTES
from offhook.signaling.server import listen, local_url

log = logging.getLogger(__name__)

_CHECKED = 1.0  # seconds in which HAProxy checks every node twice
_LOOK = 0.2  # between looks at whether a node has died
_LONGEST_PAUSE = 30.0  # between tries at a node that will not start
_STOP_PATIENCE = 15.0  # for a process that was told to stop
_PR_SET_PDEATHSIG = 1


def run(agent: str | None, settings: Settings) -> None:
    if sys.platform != "linux":
        raise OffhookError("--nodes runs only on Linux")
    logs.configure(settings)
    access.check_exposure(settings)
    haproxy = balancer.program()
    with ExitStack() as stack:
        http, audio = stack.enter_context(listen(settings.host, settings.port)), None
        public: dict[str, Any] = dict(zip(("host", "port"), http.getsockname(), strict=False))
        if settings.audiosocket_port is not None:
            audio = listen(settings.audiosocket_host, settings.audiosocket_port)
            public["audiosocket_port"] = stack.enter_context(audio).getsockname()[1]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="offhook-")))
        signing = secrets.token_hex()
        *nodes, spare = (Orders(agent, each, folder, signing) for each in share(settings, public))
        config = folder / "haproxy.cfg"
        config.write_text(balancer.configuration(settings, [*nodes, spare], http, audio))
        cluster = _Cluster(nodes, spare, local_url(settings, public["host"], public["port"]))
        listeners = [each.fileno() for each in (http, audio) if each]
        asyncio.run(cluster.run([haproxy, "-db", "-f", str(config)], listeners))


def share(settings: Settings, public: dict[str, Any]) -> list[Settings]:
    """Each node's settings, then those of a spare name, under which a replacement can start."""
    count = usable_cores() if settings.nodes == "auto" else int(settings.nodes or 1)
    threads, ports = settings.threads or usable_cores(), settings.port_range
    names = [f"{settings.node or 'n'}{n + 1}" for n in range(count + 1)]
    if ports and len(ports) < count:
        raise OffhookError(f"--udp-ports has too few ports for {count} nodes")
    longest = 32 if settings.audiosocket_port is None else NAME_BYTES
    if len(names[-1]) > longest:
        raise OffhookError(f"--node is too long: {names[-1]} has over {longest} characters")

    def part(whole: range, n: int) -> range:
        return whole[len(whole) * n // count : len(whole) * (n + 1) // count]

    def own(name: str, n: int) -> dict[str, Any]:
        udp = ports and f"{part(ports, n)[0]}-{part(ports, n)[-1]}"
        return {"node": name, "threads": len(part(range(threads), n)) or 1, "udp_ports": udp}

    common = public | {"nodes": None, "tls_cert": None, "tls_key": None}
    return [settings.model_copy(update=common | own(x, n % count)) for n, x in enumerate(names)]


class _Cluster:
    def __init__(self, nodes: list[Orders], spare: Orders, url: str) -> None:
        self._nodes = nodes
        self._spare = spare.settings.node
        self._url = url
        self._running: dict[int, Process] = {}  # by its place in `_nodes`
        self._children: list[Process] = []  # these, and any that are starting or draining
        self._changing = [asyncio.Lock() for _ in nodes]
        self._roll = asyncio.Event()
        self._stopping = asyncio.Event()
        self._now = asyncio.Event()
        self._draining: set[Process] = set()

    async def run(self, haproxy: list[str], listeners: list[int]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._roll.set)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._on_stop, number)
        proxy = await _spawn(haproxy, listeners, stdout=PIPE, stderr=STDOUT)
        relay = asyncio.create_task(self._relay(proxy))
        try:
            await _first(self._serve(), self._stopping.wait(), asyncio.wait([relay]))
            if relay.done():
                raise OffhookError(f"haproxy stopped: {relay.result()}")
        finally:
            if not self._now.is_set():
                await _first(self._wind_down(proxy), self._now.wait())
            await _stop(self._children, signal.SIGINT, signal.SIGKILL)
            await _stop([proxy], signal.SIGINT, signal.SIGKILL)
            await relay

    async def _wind_down(self, proxy: Process) -> None:
        await _all(*map(self._drain, self._children))
        await _stop([proxy], signal.SIGUSR1)  # it may still be passing on the last responses

    def _on_stop(self, number: int) -> None:
        if number == signal.SIGINT or self._stopping.is_set():
            self._now.set()
        self._stopping.set()

    async def _serve(self) -> None:
        await self._start(0, self._nodes[0])  # alone, so that models are fetched and converted once
        others = range(1, len(self._nodes))
        await _all(*(self._start(place, self._nodes[place]) for place in others))
        await asyncio.sleep(_CHECKED)
        print(f"offhook is ready: open {self._url}", flush=True)
        await _all(self._restart_in_turn(), *map(self._keep, self._running))

    async def _start(self, place: int, orders: Orders) -> None:
        """Returns once the node is ready, and has taken that place."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            with theirs:
                child = await _spawn([*_node_command(), str(theirs.fileno())], [theirs.fileno()])
            self._children = [*(c for c in self._children if c.returncode is None), child]
            writer.write(pickle.dumps(orders))
            why = b""
            with suppress(ConnectionError):
                why = await reader.readline()
        finally:
            writer.close()
        if why != b"\n":
            status = await child.wait()
            cause = why.decode().strip() or f"it exited with status {status}"
            raise OffhookError(f"node {orders.settings.node} cannot start: {cause}")
        self._nodes[place], self._running[place] = orders, child
        log.info("node %s is ready, as process %d", orders.settings.node, child.pid)

    async def _keep(self, place: int) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(_LOOK + pause)  # a rolling restart changes which process to watch
            async with self._changing[place]:
                if (status := self._running[place].returncode) is None:
                    pause = 0.0
                    continue
                log.warning("node %s is down (status %d)", self._nodes[place].settings.node, status)
                try:
                    await self._start(place, self._nodes[place])
                    pause = 0.0
                except OffhookError as error:
                    pause = min(2 * pause + 1, _LONGEST_PAUSE)
                    log.error("%s", str(error))

    async def _restart_in_turn(self) -> None:
        while await self._roll.wait():
            self._roll.clear()
            try:
                for place, lock in enumerate(self._changing):
                    async with lock:
                        old = await self._replace(place)
                    await asyncio.sleep(_CHECKED)
                    await self._drain(old)
            except OffhookError as error:
                log.error("the rolling restart was abandoned: %s", str(error))
            else:
                log.info("the rolling restart is complete")

    async def _replace(self, place: int) -> Process:
        """The new node starts beside the old one, so a failure to start costs nothing."""
        orders, old = self._nodes[place], self._running[place]
        renamed = orders.settings.model_copy(update={"node": self._spare})
        await self._start(place, replace(orders, settings=renamed))
        self._spare = orders.settings.node
        return old

    async def _drain(self, child: Process) -> None:
        if child not in self._draining:  # a second SIGTERM would end its calls
            self._draining = {child, *self._draining.intersection(self._children)}
            with suppress(ProcessLookupError):
                child.terminate()
        patience = self._nodes[0].settings.drain_timeout + _STOP_PATIENCE
        await _first(_ended([child]), asyncio.sleep(patience))
        await _stop([child], signal.SIGKILL)

    async def _relay(self, proxy: Process) -> str:
        """Put HAProxy's log into ours. Returns what is known of why it stopped."""
        assert proxy.stdout
        alert = None
        async for data in proxy.stdout:
            line = data.decode(errors="replace").strip()
            if line.startswith("[ALERT]") and "no server available" not in line:
                alert = alert or line
            # Its news of servers is left out: they come and go by design, and the spare is down.
            if not line.startswith(("[", "Server ", "backend ", "proxy ", "Proxy ")):
                log.info("haproxy: %s", line)
        return alert or f"it exited with status {await proxy.wait()}"


def _node_command() -> list[str]:
    """Without -P, a `secrets.py` in the user's folder would hide Python's from the nodes alone."""
    safe = [] if str(Path.cwd()) in sys.path else ["-P"]
    return [sys.executable, *safe, "-m", "offhook.cluster.node"]


async def _spawn(command: list[str], inherit: list[int], **pipes: Any) -> Process:
    """A child that a terminal's signals do not reach, and that stops if this process is killed."""
    prctl = ctypes.CDLL(None).prctl
    return await asyncio.create_subprocess_exec(
        *command,
        stdin=DEVNULL,
        pass_fds=inherit,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGINT),
        **pipes,
    )


async def _stop(children: list[Process], *signals: int) -> None:
    """Send each signal in turn to those that outlast the one before."""
    for number in signals:
        for child in children:
            with suppress(ProcessLookupError):
                child.send_signal(number)
        await _first(_ended(children), asyncio.sleep(_STOP_PATIENCE))


async def _ended(children: list[Process]) -> None:
    for child in children:
        await child.wait()


async def _first(*work: Coroutine[Any, Any, Any], when: str = asyncio.FIRST_COMPLETED) -> None:
    """Run until one of them ends, then cancel the rest. Its error is raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        for task in (await asyncio.wait(tasks, return_when=when))[0] if tasks else ():
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _all(*work: Coroutine[Any, Any, Any]) -> None:
    await _first(*work, when=asyncio.FIRST_EXCEPTION)
