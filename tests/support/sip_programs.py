"""SIPp, baresip and Kamailio, each on loopback. A test skips if its program is absent."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.phone import until


def free_port():
    """For UDP and TCP, and with the next one free too, which baresip takes for TLS."""
    for _ in range(100):
        with (
            socket.socket() as tcp,
            socket.socket() as tls,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
        ):
            tcp.bind(("127.0.0.1", 0))
            with suppress(OSError):
                udp.bind(tcp.getsockname())
                tls.bind(("127.0.0.1", (port := tcp.getsockname()[1]) + 1))
                return port
    raise OSError("no port is free")


@asynccontextmanager
async def running(name, *arguments, folder):
    if not (program := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip(f"needs {name}")
    with (folder / f"{name}.log").open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            program,
            *map(str, arguments),
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 5)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        print((folder / f"{name}.log").read_text(errors="replace")[-3000:])


def sipp(folder, *arguments):
    own = "-i", "127.0.0.1", "-mi", "127.0.0.1", "-ci", "127.0.0.1", "-nostdin", "-timeout", "200s"
    return running("sipp", *own, "-timeout_error", *arguments, folder=folder)


async def connect(port):
    async with asyncio.timeout(30):
        while True:
            with suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", port)
            await asyncio.sleep(0.05)


class Baresip:
    def __init__(self, reader, writer, port):
        self.events, self.port, self._reader, self._writer = [], port, reader, writer

    async def read(self):
        while True:
            size = int((await self._reader.readuntil(b":"))[:-1])
            self.events.append(json.loads((await self._reader.readexactly(size + 1))[:-1]))

    def do(self, command, params=""):
        data = json.dumps({"command": command, "params": params}).encode()
        self._writer.write(b"%d:%s," % (len(data), data))

    async def next(self, kind):
        await until(lambda: any(event.get("type") == kind for event in self.events))
        event = next(event for event in self.events if event.get("type") == kind)
        self.events.remove(event)
        return event


@asynccontextmanager
async def baresip(folder, account, says, codec="PCMU/8000/1", rate=8000, trusts=None):
    """It plays the wav file `says` into each call, and saves what it hears as `*-dec.wav`."""
    folder.mkdir()
    port, control = free_port(), free_port()
    modules = ["g711", "g722", "opus", "aufile", "aubridge", "sndfile", "srtp"]
    config = [f"sip_listen 127.0.0.1:{port}", "net_interface 127.0.0.1", "dns_server 127.0.0.1:1"]
    config += [
        f"audio_source aufile,{says}",
        "audio_player aubridge,nowhere",
        "audio_alert aubridge,alert",
    ]
    config += [f"ausrc_srate {rate}", "ausrc_channels 1", "opus_stereo no", "opus_sprop_stereo no"]
    config += [f"ctrl_tcp_listen 127.0.0.1:{control}", f"snd_path {folder}", "audio_path /nowhere"]
    config += ["module_path /usr/lib/baresip/modules", *(f"module {each}.so" for each in modules)]
    config += ["module_tmp account.so", "module_app menu.so", "module_app ctrl_tcp.so"]
    config += [f"sip_cafile {trusts}"] * bool(trusts)
    (folder / "config").write_text("\n".join(config) + "\n")
    (folder / "accounts").write_text(f"{account};audio_codecs={codec}\n")
    async with running("baresip", "-4", "-f", folder, folder=folder):
        phone = Baresip(*await connect(control), port)
        reading = asyncio.create_task(phone.read())
        try:
            yield phone
        finally:
            reading.cancel()
            phone._writer.close()


PASSWORD = "kamailio-password"
_KAMAILIO = """#!KAMAILIO
children=1
tcp_children=1
auto_aliases=no
log_stderror=yes
listen=udp:127.0.0.1:PORT
listen=tcp:127.0.0.1:PORT
MODULES
modparam("registrar", "min_expires", 1)
modparam("registrar", "max_expires", 4)
request_route {
    force_rport();
    if (is_method("CANCEL")) { if (t_check_trans()) t_relay(); exit; }
    if (has_totag()) {
        if (loose_route() || (is_method("ACK") && t_check_trans())) { t_relay(); exit; }
        xlog("L_ALERT", "UNROUTED $rm\\n");
        sl_send_reply("404", "Not here");
        exit;
    }
    t_check_trans();
    if (!pv_auth_check("$fd", "PASSWORD", "0", "1")) { auth_challenge("$fd", "1"); exit; }
    consume_credentials();
    if (is_method("REGISTER")) {
        xlog("L_ALERT", "REGISTERED $fU $hdr(Expires)\\n");
        save("location");
        exit;
    }
    record_route();
    if (!lookup("location")) { sl_send_reply("404", "Not found"); exit; }
    t_relay();
}
"""


@asynccontextmanager
async def kamailio(folder):
    """A registrar and proxy that asks everyone for `PASSWORD`, and grants 4 s at a time."""
    port, modules = (
        free_port(),
        [
            "kex",
            "tm",
            "sl",
            "rr",
            "pv",
            "textops",
            "siputils",
            "xlog",
            "usrloc",
            "registrar",
            "auth",
        ],
    )
    loads = "\n".join(f'loadmodule "{each}.so"' for each in modules)
    values = {"PORT": str(port), "MODULES": loads, "PASSWORD": PASSWORD}
    (folder / "kamailio.cfg").write_text(
        re.sub("|".join(values), lambda m: values[m[0]], _KAMAILIO)
    )
    async with running(
        "kamailio", "-DD", "-E", "-f", folder / "kamailio.cfg", "-Y", folder, folder=folder
    ):
        (await connect(port))[1].close()
        yield port


def strict_caller(folder):
    """SIPp's own `uac` takes a repeat of the INVITE's answer for the answer to its lost BYE."""
    if not shutil.which("sipp"):
        pytest.skip("needs sipp")
    xml = subprocess.run(["sipp", "-sd", "uac"], capture_output=True, text=True).stdout
    sends = iter(['start_txn="invite"', 'ack_txn="invite"', 'start_txn="bye"'])
    xml = re.sub(r"(?s)<!--.*?-->", "", xml)
    xml = re.sub(r"<send\b", lambda _: f"<send {next(sends)}", xml)
    invite, bye = xml.split('start_txn="bye"')
    marked = (
        part.replace("<recv ", f'<recv response_txn="{name}" ')
        for name, part in (("invite", invite), ("bye", bye))
    )
    (folder / "uac.xml").write_text('start_txn="bye"'.join(marked))
    return folder / "uac.xml"
