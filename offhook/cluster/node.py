"""One node of `offhook serve --nodes`, as a process of its own.

It reads its `NodeConfig` from a socket, which keeps secrets off its command line, and answers there
with one line: empty once it is ready, or else why it cannot start. Then it sends a heartbeat.
"""

import asyncio
import pickle
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from offhook.cluster.processes import HEARTBEAT
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings


@dataclass(frozen=True)
class NodeConfig:
    agent: str | None
    settings: Settings
    """Its addresses are the public ones, by which it judges requests and offers media."""
    folder: Path
    signing_key: str = field(repr=False)
    """With no key, it signs tokens, so that each node takes the others' tokens."""
    shares_engines: bool = False

    @property
    def name(self) -> str:
        return str(self.settings.node)

    def named(self, name: str) -> "NodeConfig":
        return replace(self, settings=self.settings.model_copy(update={"node": name}))

    def bind(self, host: str, port: int) -> socket.socket:
        """In place of a public address, a socket that only HAProxy can reach."""
        is_http = (host, port) == (self.settings.host, self.settings.port)
        path = socket_path(self.folder, self.name, "http" if is_http else "audio")
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX)


def socket_path(folder: Path, name: str, kind: str) -> Path:
    return folder / f"{name}.{kind}"


def _beat(parent: socket.socket) -> None:
    """It runs on the event loop, so it stops if that is stuck."""
    with suppress(OSError):
        parent.send(b"\n", socket.MSG_DONTWAIT)
    asyncio.get_running_loop().call_later(HEARTBEAT, _beat, parent)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, lambda *_: None)  # that one is for the parent
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.set_inheritable(False)
    config: NodeConfig = pickle.load(parent.makefile("rb"))
    from offhook.cluster.shared_engines import SharedEngines
    from offhook.server import process
    from offhook.server.engine_loader import Engines

    try:
        engines = Engines()
        if config.shares_engines:
            engines.create = SharedEngines(config.folder).create
        server = process.load_server(config.agent, config.settings, config.signing_key, engines)
        process.run(server, config.bind, ready=lambda: _beat(parent))
    except OffhookError as error:
        parent.sendall(f"{describe(error)}\n".encode())
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
