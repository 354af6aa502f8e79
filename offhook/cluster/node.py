"""One node of `offhook serve --nodes`, as a process of its own.

It reads its orders from a socket, which keeps secrets off its command line, and answers there with
one line: empty once it is ready, or else why it cannot start.
"""

import pickle
import signal
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path

from offhook.core.errors import OffhookError, describe
from offhook.settings import Settings


@dataclass(frozen=True)
class Orders:
    agent: str | None
    settings: Settings
    """Its addresses are the public ones, by which it judges requests and offers media."""
    folder: Path
    signing: str = field(repr=False)
    """With no key, it signs tokens, so that each node takes the others' tokens."""

    def path(self, kind: str) -> Path:
        return self.folder / f"{self.settings.node}.{kind}"

    def bind(self, host: str, port: int) -> socket.socket:
        """In place of a public address, a socket that only HAProxy can reach."""
        is_http = (host, port) == (self.settings.host, self.settings.port)
        path = self.path("http" if is_http else "audio")
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, lambda *_: None)  # that one is for the parent
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.set_inheritable(False)
    orders: Orders = pickle.load(parent.makefile("rb"))
    from offhook import serving

    try:
        server = serving.load(orders.agent, orders.settings, orders.signing)
        serving.run(server, orders.bind, ready=lambda: parent.sendall(b"\n"))
    except OffhookError as error:
        parent.sendall(f"{describe(error)}\n".encode())
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
