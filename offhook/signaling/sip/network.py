"""SIP's sockets. A `Flow` is the way to one peer, over UDP, TCP or TLS."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import Any

from offhook.core.clock import Alarm
from offhook.core.errors import BackendError, OffhookError
from offhook.core.settings import Settings
from offhook.http import clients
from offhook.http.listener import listen
from offhook.http.tls import Certificate
from offhook.signaling.sip.message import (
    MAX_BYTES,
    Malformed,
    Message,
    Uri,
    checked,
    parse,
    read_head,
)

log = logging.getLogger(__name__)

MAX_CONNECTIONS, MAX_STRANGERS, AN_ADDRESS = 1024, 256, 16
_SILENT, _IDLE = 10.0, 3600.0  # seconds for a peer to be admitted, and between its messages
_CONNECT = 10.0  # seconds
_UNSENT = 256 * 1024  # bytes


class Flow:
    failure = ""
    """Why nothing more can be sent on it."""
    known = False
    """Its peer has been admitted, and so may keep it open."""

    def __init__(self, network: "Network", kind: str, ip: str, port: int) -> None:
        self.network, self.kind, self.ip, self.port = network, kind, ip, port

    def send(self, data: bytes) -> None:
        self.network.udp.sendto(data, (self.ip, self.port))

    @property
    def local(self) -> tuple[str, int]:
        """The address and port at which that peer reaches this server."""
        network = self.network
        port = network.tls_port if self.kind == "TLS" else network.port
        return network.address_for(self.ip), port or network.port


class _Connection(Flow, asyncio.Protocol):
    """What is sent while it connects waits."""

    def __init__(self, network: "Network", kind: str, ip: str = "", port: int = 0) -> None:
        super().__init__(network, kind, ip, port)
        self.group = group_of(ip)
        self.name = ""  # that its certificate was checked against
        self.on_failure: set[Callable[[], None]] = set()
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._unsent, self._unread = b"", b""
        self._head: tuple[Message, int, int | None] | None = None
        self._idle = Alarm(self._loop, self._on_idle)

    def send(self, data: bytes) -> None:
        if not self._transport:
            self._unsent += data
        elif self._transport.get_write_buffer_size() > _UNSENT:
            self.close("it stopped reading")
        elif not self.failure:
            self._transport.write(data)

    def close(self, why: str) -> None:
        self.failure = self.failure or why
        self._idle.set(None)
        self.network.connections.discard(self)
        if self._transport:
            self._transport.abort()
        for tell in tuple(self.on_failure):
            self._loop.call_soon(tell)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._idle.set(self._loop.time() + (_IDLE if self.name or self.known else _SILENT))
        self.send(self._unsent)

    def connection_lost(self, error: Exception | None) -> None:
        self.close("the connection closed")

    def data_received(self, data: bytes) -> None:
        self._unread += data
        try:
            while not self.failure and self._read_one():
                if self.name or self.known or self.network.in_use(self.ip):
                    self._idle.set(self._loop.time() + _IDLE)
            if len(self._unread) > MAX_BYTES:
                raise Malformed("it is too long")
        except Malformed as error:
            self.close(str(error))

    def _read_one(self) -> bool:
        if not self._head:
            if self._unread.startswith(b"\r\n\r\n"):  # a ping
                self.send(b"\r\n")
            self._unread = self._unread.lstrip(b"\r\n")
            if self._unread and not self.network.admits(self.ip):
                raise Malformed("it is not admitted")
            self._head = read_head(self._unread)
        if not self._head or len(self._unread) < (end := self._head[1] + (self._head[2] or 0)):
            return False
        (message, start, _), self._head = self._head, None
        message.body, self._unread = self._unread[start:end], self._unread[end:]
        with suppress(Malformed):  # other calls share the connection
            self.network.deliver(checked(message), self)
        return True

    def _on_idle(self) -> None:
        if self.network.in_use(self.ip):
            self._idle.set(self._loop.time() + _IDLE)
        else:
            self.close("it was idle")


class Network(asyncio.DatagramProtocol):
    udp: asyncio.DatagramTransport

    def __init__(
        self,
        settings: Settings,
        receive: Callable[[Message, Flow], None],
        admits: Callable[[str], bool],
        in_use: Callable[[str], bool],
        trusts: Callable[[str], bool] = bool,
    ) -> None:
        """`admits` is asked before anything from an address is read. `in_use`: it has a call."""
        self.admits, self.in_use, self._receive = admits, in_use, receive
        self._trusts = trusts
        self.address, self.port, self.tls_port = "", 0, 0
        self.connections: set[_Connection] = set()
        self._settings = settings
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: list[socket.socket] = []

    async def start(self, address: str) -> None:
        settings, self.address = self._settings, address
        self.family = socket.AF_INET6 if ":" in address else socket.AF_INET
        certificate = Certificate(settings)
        if settings.sip_tls_port is not None and not certificate.context:
            raise OffhookError("--sip-tls-port needs --tls-cert")
        udp = self._bind_both(settings.sip_port or 0)
        self.udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: self, sock=udp
        )
        self._spawn(self._accept(self._listeners[0], None))
        if settings.sip_tls_port is not None:
            self._listeners.append(secure := listen(address, settings.sip_tls_port))
            self.tls_port = secure.getsockname()[1]
            self._spawn(self._accept(secure, certificate))

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for connection in tuple(self.connections):
            connection.close("the server stopped")
        for listener in self._listeners:
            listener.close()
        if hasattr(self, "udp"):
            self.udp.close()

    async def resolve(self, uri: Uri) -> list[str]:
        if literal := clients.parse(uri.host):
            return [str(literal)]
        try:
            found = await asyncio.get_running_loop().getaddrinfo(uri.host, None, family=self.family)
        except (OSError, UnicodeError):
            raise BackendError("a SIP host's name was not found", uri.host) from None
        return list(dict.fromkeys(str(each[4][0]) for each in found))

    def flow(self, kind: str, ip: str, port: int, name: str = "") -> Flow:
        """A certificate must be for `name`, or else for the address."""
        if kind == "UDP":
            return Flow(self, kind, ip, port)
        wanted = kind, ip, port, name or ip
        for each in self.connections:
            if (each.kind, each.ip, each.port, each.name) == wanted:
                return each
        self.connections.add(connection := _Connection(self, kind, ip, port))
        connection.name = name or ip
        self._spawn(self._connect(connection))
        return connection

    def address_for(self, ip: str) -> str:
        """A peer on the private side of the NAT does not get --public-ip."""
        public, peer = self._settings.public_ip, clients.parse(ip)
        if public and not (public.is_global and peer and peer.is_private):
            return str(public)
        if self.address in ("0.0.0.0", "::"):
            with socket.socket(self.family, socket.SOCK_DGRAM) as probe, suppress(OSError):
                probe.connect((ip, 9))  # which sends nothing
                return str(probe.getsockname()[0])
        return self.address

    def datagram_received(self, data: bytes, sender: tuple[Any, ...]) -> None:
        if data.strip() and self.admits(sender[0]):
            with suppress(Malformed):
                self.deliver(parse(data), Flow(self, "UDP", *sender[:2]))

    def deliver(self, message: Message, flow: Flow) -> None:
        try:
            self._receive(message, flow)
        except Exception:  # it must not close a connection that other calls share
            log.exception("a SIP message could not be handled")

    def _bind_both(self, port: int, tries: int = 10) -> socket.socket:
        tcp, udp = listen(self.address, port), socket.socket(self.family, socket.SOCK_DGRAM)
        try:
            udp.bind(tcp.getsockname())
        except OSError as error:
            tcp.close()
            udp.close()
            if port or not tries:
                why = error.strerror
                raise OffhookError(f"cannot listen on {self.address}:{port}: {why}") from None
            return self._bind_both(port, tries - 1)
        self._listeners.append(tcp)
        self.port = tcp.getsockname()[1]
        return udp

    async def _accept(self, listener: socket.socket, certificate: Certificate | None) -> None:
        listener.setblocking(False)
        while True:
            try:
                sock, peer = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)
                continue
            strangers = [each.group for each in self.connections if not each.known]
            room = (
                len(strangers) < MAX_STRANGERS and strangers.count(group_of(peer[0])) < AN_ADDRESS
            )
            if (
                len(self.connections) < MAX_CONNECTIONS
                and (room or self._trusts(peer[0]))
                and self.admits(peer[0])
            ):
                connection = _Connection(self, "TLS" if certificate else "TCP", *peer[:2])
                connection.known = self._trusts(peer[0])
                self.connections.add(connection)
                self._spawn(self._adopt(connection, sock, certificate))
            else:
                sock.close()
            await asyncio.sleep(0)

    async def _adopt(self, new: _Connection, sock: socket.socket, tls: Certificate | None) -> None:
        secure: dict[str, Any] = {}
        if tls:
            tls.renew()
            secure = {"ssl": tls.context, "ssl_handshake_timeout": _SILENT}
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: new, sock, **secure)
        except OSError:
            new.close("the handshake failed")

    async def _connect(self, new: _Connection) -> None:
        secure: dict[str, Any] = {}
        if new.kind == "TLS":
            secure = {"ssl": await asyncio.to_thread(_trust), "server_hostname": new.name}
        try:
            async with asyncio.timeout(_CONNECT):
                await asyncio.get_running_loop().create_connection(
                    lambda: new, new.ip, new.port, local_addr=(self.address, 0), **secure
                )
        except ssl.SSLCertVerificationError as error:
            new.close(f"its certificate is not trusted ({error.verify_message})")
        except OSError:
            new.close("it cannot be reached")

    def _spawn(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work, context=Context()))  # calls share it
        task.add_done_callback(self._tasks.discard)


def group_of(ip: str) -> str:
    """What limits count it under. Unlike over HTTP, loopback is counted too."""
    return clients.group(clients.parse(ip)) or ip


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()
