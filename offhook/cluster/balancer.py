"""The shipped HAProxy configuration, fitted to the nodes of one machine."""

import os
import re
import shutil
import socket
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from offhook.cluster.node import Orders
from offhook.core.errors import OffhookError
from offhook.settings import Settings
from offhook.signaling.server import tls_context


def program() -> str:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    if not (found := shutil.which("haproxy", path=path)):
        raise OffhookError("--nodes needs the program haproxy, 2.6 or later, and it is not on PATH")
    return found


def configuration(
    settings: Settings, nodes: Sequence[Orders], http: socket.socket, audio: socket.socket | None
) -> str:
    """HAProxy is to inherit the two listeners."""

    def servers(kind: str, health: str) -> list[str]:
        return [
            f"server {node.settings.node} 'unix@{node.path(kind)}' "
            + health.format(node.settings.node)
            for node in nodes
        ]

    places = iter(
        [
            [f"bind fd@{http.fileno()}{_tls(settings, nodes[0].folder)}"],
            servers("http", "check"),
            servers("http", "check"),
            [f"bind fd@{audio.fileno()} tcp-ut 10s"] if audio else [],
            servers("audio", "track ready/{}"),
        ]
    )
    text = (files("offhook.cluster") / "haproxy.cfg").read_text()
    text = text.replace("defined(OFFHOOK_AUDIOSOCKET_PORT)", "1" if audio else "0")
    return re.sub(
        r"(?m)(^ +(bind|server) .*\n)+",
        lambda _: "".join(f"    {line}\n" for line in next(places)),
        text,
    )


def _tls(settings: Settings, folder: Path) -> str:
    if not (tls_context(settings) and settings.tls_cert):  # its errors are clearer than HAProxy's
        return ""
    (folder / "tls.pem").symlink_to(settings.tls_cert.absolute())
    if settings.tls_key:  # HAProxy looks for it under this name
        (folder / "tls.pem.key").symlink_to(settings.tls_key.absolute())
    return f" ssl crt '{folder / 'tls.pem'}'"
