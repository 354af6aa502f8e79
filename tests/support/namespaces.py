"""A small internet in network namespaces, joined to nothing else.

caller 192.168.1.2 - home (NAT) -+- cloud (NAT) - server 10.0.0.2
                                 +- relay
"""

import ctypes
import functools
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

HOME, CLOUD, RELAY = "203.0.113.10", "203.0.113.20", "203.0.113.30"
CALLER, SERVER = "192.168.1.2", "10.0.0.2"
ONE_TO_ONE = f"dnat to {SERVER}", f"snat to {CLOUD}"
# Lets in nothing but HTTP and replies, and takes a new port for each destination.
STRICT = f"meta l4proto tcp dnat to {SERVER}", "masquerade fully-random"

_PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
_LIBC = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
_HERE = "/proc/thread-self/ns/net"
_CLONE_NEWNET = 0x40000000
_PR_SET_PDEATHSIG = 1


def program(name):
    return shutil.which(name, path=_PATH)


class Internet(ExitStack):
    """The namespaces have no names, so they and their processes end even with a killed test run."""

    def build(self):
        self._spaces = {}
        for name in ("wan", "home", "cloud", "relay", "caller", "server"):
            with _and_back():
                _libc("unshare", _CLONE_NEWNET)
                self._spaces[name] = os.open(_HERE, os.O_RDONLY)
            self.callback(os.close, self._spaces[name])
            self._ip(name, "link set lo up")
        self._ip("wan", "link add name switch up type bridge")
        for name, address in [("home", HOME), ("cloud", CLOUD), ("relay", RELAY)]:
            self._cable("wan", name, name, address)
            self._ip("wan", f"link set dev {name} master switch")
        for router, name, address in [("home", "caller", CALLER), ("cloud", "server", SERVER)]:
            gateway = address[:-1] + "1"
            self._cable(router, "lan", name, address)
            self._ip(router, f"address add {gateway}/24 dev lan")
            self._ip(name, f"route add default via {gateway}")
            with self.inside(router), open("/proc/sys/net/ipv4/ip_forward", "w") as switch:
                switch.write("1")

    def rules(self, blocked="", cloud=ONE_TO_ONE):
        """`blocked` matches what the caller's firewall drops on its way out."""
        for router, (inward, outward) in [("home", ("accept", "masquerade")), ("cloud", cloud)]:
            firewall = f"iifname lan {blocked} drop;" if blocked and router == "home" else ""
            table = f"""flush ruleset
                table ip router {{
                  chain a {{ type nat hook prerouting priority -100; iifname up0 {inward}; }}
                  chain b {{ type nat hook postrouting priority 100; oifname up0 {outward}; }}
                  chain c {{ type filter hook forward priority 0; {firewall} }}
                  chain d {{ type filter hook input priority 0; policy drop; }}
                }}"""
            with self.inside(router):
                subprocess.run([program("nft"), "-f", "-"], input=table, text=True, check=True)

    def unplug(self, name):
        self._ip(name, "link delete up0")

    def start(self, name, *words, **how):
        bound = functools.partial(_libc, "prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        with self.inside(name):
            process = subprocess.Popen(list(map(str, words)), preexec_fn=bound, **how)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def listening(self, name, *address):
        for _ in range(1200):
            with self.inside(name), socket.socket() as probe:
                if probe.connect_ex(address) == 0:
                    return
            time.sleep(0.05)
        raise TimeoutError(f"nothing listens at {address}")

    @contextmanager
    def inside(self, name):
        """Moves this thread there, and so the sockets and processes that it makes."""
        with _and_back():
            _libc("setns", self._spaces[name], _CLONE_NEWNET)
            yield

    def _cable(self, switch, port, name, address):
        far_end = f"peer name up0 netns /proc/{os.getpid()}/fd/{self._spaces[name]}"
        self._ip(switch, f"link add name {port} up type veth {far_end}")
        self._ip(name, f"address add {address}/24 dev up0")
        self._ip(name, "link set up0 up")

    def _ip(self, name, words):
        with self.inside(name):
            subprocess.run([program("ip"), *words.split()], check=True)


@contextmanager
def _and_back():
    with open(_HERE) as here:
        try:
            yield
        finally:
            _libc("setns", here.fileno(), _CLONE_NEWNET)


def _libc(function, *arguments):
    if getattr(_LIBC, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed")
