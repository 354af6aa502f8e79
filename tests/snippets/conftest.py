import os
import socket
import sys

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A reader's working folder. What a snippet imports from it or exports is forgotten."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    variables = dict(os.environ)
    yield tmp_path
    os.environ.clear()
    os.environ.update(variables)
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def loopback_only(monkeypatch):
    """A snippet may name another host, but must not look it up or connect to it."""

    def check(host):
        assert host in (None, "localhost", "127.0.0.1", "::1"), f"a snippet contacted {host}"

    def getaddrinfo(host, *rest, real=socket.getaddrinfo, **options):
        check(host)
        return real(host, *rest, **options)

    def connect(self, address, real=socket.socket.connect):
        if self.family != socket.AF_UNIX:
            check(address[0])
        return real(self, address)

    def begin():
        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
        monkeypatch.setattr(socket.socket, "connect", connect)

    return begin
