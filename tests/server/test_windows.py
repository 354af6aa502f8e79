"""A server in a process that lacks what Windows lacks. It is no run on Windows itself."""

import asyncio
import signal
import sys
import wave

import psutil
import pytest

from offhook.client.carriers import CALLERS
from offhook.client.webrtc import Caller
from offhook.core.settings import Settings
from offhook.records.format import AUDIO
from tests.support.cluster import converse, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates Windows on Linux")

# Libraries are imported first, since they take their own Windows paths by the platform's name.
WINDOWS = """
import asyncio, os, signal, socket, sys, time, warnings, zoneinfo
import aiohttp.web, aiortc, av, onnxruntime, prometheus_client, torch

LACKS = {
    os: '''pread pwrite fdatasync fchmod fchown chown getuid geteuid fork setsid killpg nice uname
        sched_getaffinity getloadavg statvfs sync O_DIRECTORY O_NOFOLLOW O_CLOEXEC O_NONBLOCK''',
    signal: "SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGUSR2 SIGPIPE SIGALRM SIGCHLD alarm pthread_sigmask",
    socket: "AF_UNIX TCP_INFO TCP_USER_TIMEOUT TCP_CORK SO_REUSEPORT MSG_DONTWAIT",
    time: "clock_gettime tzset",
}
pair, open_file, exact = socket.socketpair, os.open, time.monotonic
socket.socketpair = lambda: pair(1)
signal.SIGBREAK = signal.SIGUSR1
for module, names in LACKS.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys("fcntl resource pwd grp termios".split()))

def refuse(*_):
    raise NotImplementedError

def open_no_folder(path, *more, **named):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied")
    return open_file(path, *more, **named)

class Loop(asyncio.SelectorEventLoop):
    add_signal_handler = add_reader = add_writer = refuse

    def __init__(self):
        super().__init__()
        self._clock_resolution = 1 / 64

asyncio.new_event_loop, os.open = Loop, open_no_folder
time.monotonic = lambda: exact() * 64 // 1 / 64
sys.platform = "win32"
warnings.filterwarnings("error", category=EncodingWarning, module="offhook")

import offhook.commands.main, offhook.server.load_gauge
offhook.server.load_gauge.LoadGauge.shortage = None
sys.exit(offhook.commands.main.main())
"""
AGENT = """
async def agent(call, said):
    yield said
"""


async def on_windows(folder, *flags):
    (folder / "agent.py").write_text(AGENT)
    no_default_encoding = "-X", "warn_default_encoding", "-W", "ignore::EncodingWarning"
    return await asyncio.create_subprocess_exec(
        *(sys.executable, *no_default_encoding, "-c", WINDOWS, "serve", "agent.py:agent"),
        *map(str, flags),
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )


@pytest.mark.parametrize("ending", ["Ctrl-C", "Ctrl-Break"])
async def test_a_server_starts_takes_calls_records_them_and_stops(tmp_path, light, http, ending):
    speech = (await light(None, speech_only=True)).url + "/v1"
    server = await on_windows(
        tmp_path,
        *("--port", 0, "--audiosocket-port", 0, "--greeting", "", "--record-dir", "records"),
        *("--tts-url", speech, "--stt-url", speech, "--token-dir", "tokens"),
    )
    try:
        line = await server.stdout.readline()
        assert line, (await server.stderr.read()).decode()
        url = line.decode().split()[-1]
        ports = {
            each.laddr.port
            for each in psutil.Process(server.pid).net_connections("tcp")
            if each.status == "LISTEN"
        }
        (port,) = ports - {int(url.rpartition(":")[2])}
        for calls, phone in enumerate(CALLERS.values(), 1):
            async with phone(url, Settings(audiosocket_port=port), {}):
                await until(lambda: len(list(tmp_path.glob("records/*"))) == calls, 60)  # noqa: B023
        token = (await (await http.post(url + "/v1/tokens")).json())["token"]
        async with Caller(url, token) as caller:
            await converse(caller, "Déjà vu.")
            assert (await http.get(url + "/metrics")).status == 200
            if ending == "Ctrl-C":
                server.send_signal(signal.SIGINT)
                assert (await caller.next("hangup"))["reason"] == "shutdown"
            else:
                server.send_signal(signal.SIGUSR1)
                while b"draining" not in (line := await server.stderr.readuntil()):
                    assert b" info " in line
                await converse(caller, "Still here.")
        log = (await asyncio.wait_for(server.communicate(), 60))[1].decode()
    finally:
        if server.returncode is None:
            server.kill()
            print((await server.communicate())[1].decode())
    assert server.returncode == 0
    assert not [line for line in log.splitlines() if " info " not in line]
    (record,) = tmp_path.glob(f"records/*{caller.location.rpartition('/')[2]}")
    with wave.open(str(record / AUDIO)) as audio:
        assert any(audio.readframes(audio.getnframes()))


async def test_nodes_are_refused_in_one_line(tmp_path):
    server = await on_windows(tmp_path, "--nodes", 2)
    (line,) = (await server.communicate())[1].decode().splitlines()
    assert server.returncode == 1 and "--nodes runs only on Linux" in line
