"""HAProxy on the shipped configuration, fitted to the nodes of one machine and kept running."""

import asyncio
import logging
import os
import re
import shutil
import signal
import socket
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

from offhook.cluster import processes
from offhook.cluster.node import socket_path
from offhook.core.coroutines import first
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings
from offhook.http.tls import Certificate

log = logging.getLogger(__name__)

_SETTLED = 5.0  # seconds; an HAProxy that stops sooner would only stop again
_TIMEOUT = 15.0  # for it to answer a command, or to pass on its last responses
_POLL = 1.0  # between checks of the certificate's files


def program() -> str | None:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    return shutil.which("haproxy", path=path)


class Balancer:
    def __init__(
        self,
        settings: Settings,
        folder: Path,
        names: Sequence[str],
        http: socket.socket,
        audio: socket.socket | None,
    ) -> None:
        """HAProxy inherits the two listeners, and reaches the nodes of these names in `folder`."""
        self._folder = folder
        self._command = [program() or "haproxy", "-db", "-f", str(folder / "haproxy.cfg")]
        self._process: Process | None = None
        self._stopping = False
        self._certificate = Certificate(settings)
        self._loaded = self._certificate.pem
        # This file is only in memory, so a command that is killed leaves no copy of the key behind.
        pem_file = os.memfd_create("pem")
        self._pem = Path(f"/proc/self/fd/{pem_file}")
        self._inherited = [pem_file, *(each.fileno() for each in (http, audio) if each)]
        tls = f" ssl crt {self._pem}" if self._loaded else ""
        text = _configuration(folder, names, f"fd@{http.fileno()}{tls}", audio)
        (folder / "haproxy.cfg").write_text(text, "utf-8")

    async def run(self) -> None:
        """Until it has been stopped, or cannot run."""
        await first(self._keep(), self._renew())

    async def stop(self, number: int) -> None:
        """After SIGUSR1 it first passes on the responses that it holds."""
        self._stopping = True
        if self._process:
            processes.send(number, [self._process])
            await first(self._process.wait(), asyncio.sleep(_TIMEOUT))

    async def _keep(self) -> None:
        """Calls' media does not pass through it, and new connections wait on our listeners."""
        loop, ran = asyncio.get_running_loop(), False
        while not self._stopping:
            began = loop.time()
            self._pem.write_bytes(self._loaded)
            # A process manager may send SIGTERM to every process, and the drain needs this one.
            self._process = await processes.spawn(
                self._command, self._inherited, [signal.SIGTERM], stdout=PIPE, stderr=STDOUT
            )
            if self._stopping:  # since the spawn began
                self._process.kill()
            cause = await _relay(self._process)
            if self._stopping:
                return
            if loop.time() - began > _SETTLED or (self._process.returncode or 0) < 0:
                ran = True
            if not ran:
                raise OffhookError(f"haproxy stopped: {cause}")
            log.error("haproxy stopped, and is started again: %s", cause)
            await asyncio.sleep(began + _POLL - loop.time())

    async def _renew(self) -> NoReturn:
        """Give a renewed certificate to the running HAProxy, which keeps its connections."""
        reported = None
        while True:
            await asyncio.sleep(_POLL)
            self._certificate.renew()
            if (pem := self._certificate.pem) != self._loaded:
                try:
                    await self._load(pem)
                    self._loaded, reported = pem, None
                    log.info("the renewed certificate is in use")
                except (OffhookError, OSError) as error:
                    if reported != (reported := describe(error)):
                        log.warning("the old certificate stays in use: %s", reported)

    async def _load(self, pem: bytes) -> None:
        name = bytes(self._pem)
        lines = b"".join(line + b"\n" for line in pem.splitlines() if line.strip())
        for command, success in [
            (b"set ssl cert %s <<\n%s\n" % (name, lines), b"Transaction "),  # a blank line ends it
            (b"commit ssl cert %s\n" % name, b"Success!"),
        ]:
            async with asyncio.timeout(_TIMEOUT):
                reader, writer = await asyncio.open_unix_connection(self._folder / "control")
                with closing(writer):
                    writer.write(command)
                    answer = await reader.read()
            if success not in answer:
                raise OffhookError(f"haproxy says: {answer.decode(errors='replace').strip()}")


def _configuration(
    folder: Path, names: Sequence[str], http: str, audio: socket.socket | None
) -> str:
    def servers(kind: str, health: str) -> list[str]:
        return [
            f"server {name} 'unix@{socket_path(folder, name, kind)}' {health.format(name)}"
            for name in names
        ]

    places = iter(
        [
            [f"bind {http}"],
            servers("http", "check"),
            servers("http", "check"),
            [f"server overview 'unix@{folder / 'overview'}'"],
            [f"bind fd@{audio.fileno()} tcp-ut 10s"] if audio else [],
            servers("audio", "track ready/{}"),
        ]
    )
    text = (files("offhook.cluster") / "haproxy.cfg").read_text("utf-8")
    text = text.replace("defined(OFFHOOK_AUDIOSOCKET_PORT)", "1" if audio else "0")
    text = text.replace("defined(OFFHOOK_OVERVIEW_SOCKET)", "1")
    control = f"    stats socket 'unix@{folder / 'control'}' level admin\n"
    return re.sub(
        r"(?m)(^ +(bind|server) .*\n)+",
        lambda _: "".join(f"    {line}\n" for line in next(places)),
        text.replace("\nglobal\n", f"\nglobal\n{control}"),
    )


async def _relay(proxy: Process) -> str:
    """Put HAProxy's log into ours. Returns what is known of why it stopped."""
    assert proxy.stdout
    alert = None
    async for data in proxy.stdout:
        line = data.decode(errors="replace").strip()
        if line.startswith("[ALERT]") and "no server available" not in line:
            alert = alert or line
        # Its news of servers is left out: they come and go by design, and the spares are down.
        if not line.startswith(("[", "Server ", "backend ", "proxy ", "Proxy ")):
            log.info("haproxy: %s", line)
    status = await proxy.wait()
    return alert or f"it exited with status {status}"
