"""Starts and stops the systems under test, each a process of its own on loopback."""

import asyncio
import io
import os
import re
import socket
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import aiohttp
import psutil

from offhook.client.webrtc import Caller, Signal
from offhook.core.errors import OffhookError
from offhook.core.workers import usable_cores
from offhook.engines.hub import converted, fetch
from offhook.stt.convert import model_folder

OFFHOOK, PIPECAT, PIPECAT_500 = PEERS = ("offhook", "pipecat", "pipecat-500ms")
RELEASE = "release"
_RELEASED = "1c92bf2"  # the commit that `RELEASE` runs
_ITS_OWN = "tokenizers>=1"  # which it needs, and transformers does not take
Engines = Literal["embedded", "standins", "workers", "defaults", "own recogniser"]
C = TypeVar("C", bound=Caller)

MOST_CALLS = 512
VOICE = "en_US-ljspeech-medium"
_VOICE_FILE = f"en/en_US/ljspeech/medium/{VOICE}.onnx"
_HERE = Path(__file__).parent
_REQUIREMENTS = _HERE / "pipecat-requirements.txt"
_ENVIRONMENT = _HERE.parent / ".venv-pipecat"
_PYTHON = _ENVIRONMENT / "bin" / "python"
_TROUBLE = re.compile("error|exception|fail", re.IGNORECASE)
_START_SECONDS = 600  # a first start downloads models


@dataclass(frozen=True)
class Running:
    peer: str
    engines: Engines
    url: str
    signal: Signal | None
    process: psutil.Process

    def caller(self, kind: Callable[..., C]) -> C:
        return kind(self.url, signal=self.signal)

    def cpu(self) -> float:
        """Seconds so far, of all its threads and processes."""
        family = self._alive(), *self.process.children(recursive=True)
        return float(sum(sum(each.cpu_times()[:2]) for each in family))

    def megabytes(self) -> float:
        return float(self._alive().memory_info().rss / 1e6)

    def _alive(self) -> psutil.Process:
        if not self.process.is_running():
            raise OffhookError("the server has exited")
        return self.process


def install_pipecat() -> str:
    """Make Pipecat's environment if it is missing or out of date. Returns Pipecat's version."""
    installed = _ENVIRONMENT / _REQUIREMENTS.name
    wanted = _REQUIREMENTS.read_text()
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing Pipecat into {_ENVIRONMENT.name}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", str(_ENVIRONMENT)],
            [str(_PYTHON), "-m", "pip", "install", "--quiet", "-r", str(_REQUIREMENTS)],
        ):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise OffhookError(f"cannot install Pipecat: `{' '.join(command)}` failed")
        installed.write_text(wanted)
    ask = "from importlib.metadata import version; print(version('pipecat-ai'))"
    return subprocess.check_output([_PYTHON, "-c", ask], text=True).strip()


def spare_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@asynccontextmanager
async def serve(
    peer: str, engines: Engines, services: str, whisper: str, *flags: str
) -> AsyncIterator[Running]:
    """Yield the server once it is ready."""
    url = f"http://127.0.0.1:{(port := spare_port())}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OFFHOOK_")}
    env |= {"ORT_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1", "OFFHOOK_WORKERS": "1"}
    if peer in (OFFHOOK, RELEASE):
        command, signal = _offhook(engines, services, whisper), None
        env |= {"PYTHONPATH": str(_released() if peer == RELEASE else _HERE.parent)}
    else:
        command, signal = _pipecat(peer, engines, services, whisper), partial(_offer_as_json, url)
        env |= {"HF_HUB_OFFLINE": "1", "LOGURU_LEVEL": "ERROR"}
        # faster-whisper takes four threads however few the cores, which slows it.
        env["OMP_NUM_THREADS"] = str(min(4, usable_cores()))
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *command,
            *flags,
            "--port",
            str(port),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            await _until_ready(process, url)
            yield Running(peer, engines, url, signal, psutil.Process(process.pid))
        finally:
            died = process.returncode is not None
            await _stop(process)
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            for line in [line for line in lines if died or _TROUBLE.search(line)][-10:]:
                print(f"  {peer} said: {line[:200]}", file=sys.stderr)


def _offhook(engines: Engines, services: str, whisper: str) -> list[str]:
    chat = ["--greeting", "", "--llm-url", services]
    flags = {
        "defaults": [],
        "embedded": [*chat, "--stt-model", whisper, "--voice", VOICE],
        "own recogniser": [*chat, "--voice", VOICE],
        "standins": [*chat, "--stt-url", services, "--tts-url", services],
    }
    flags["workers"] = [*flags["standins"], "--workers", str(usable_cores())]
    program = sys.executable, "-P", "-m", "offhook"
    return [*program, "serve", "--max-calls", str(MOST_CALLS), *flags[engines]]


def _released() -> Path:
    """The last release's source, from this repository's history."""

    def unpack(folder: Path) -> None:
        command = ["git", "-C", str(_HERE.parent), "archive", "--format=zip", _RELEASED, "offhook"]
        if (archive := subprocess.run(command, stdout=subprocess.PIPE)).returncode:
            raise OffhookError(f"cannot find the commit {_RELEASED}; it needs a whole clone")
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", _ITS_OWN]
        subprocess.run([*install, "--target", str(folder)], check=True)

    return converted("release", (_RELEASED, _ITS_OWN), unpack)


def _pipecat(peer: str, engines: Engines, services: str, whisper: str) -> list[str]:
    command = [str(_PYTHON), "-I", str(_HERE / "pipecat_server.py"), "--services", services]
    if engines not in ("standins", "workers"):  # the very files that offhook loads
        whisper = whisper if engines == "embedded" else "openai/whisper-base"
        fetch("rhasspy/piper-voices", f"{_VOICE_FILE}.json")
        voice = fetch("rhasspy/piper-voices", _VOICE_FILE)
        command += ["--whisper", str(model_folder(whisper)), "--voice", str(voice)]
    return command + (["--silence", "0.5"] if peer == PIPECAT_500 else [])


async def _offer_as_json(url: str, offer: str) -> str:
    try:
        async with aiohttp.request(
            "POST", f"{url}/api/offer", json={"sdp": offer, "type": "offer"}, raise_for_status=True
        ) as response:
            return str((await response.json())["sdp"])
    except aiohttp.ClientError as error:
        raise OffhookError(f"Pipecat did not take the call: {error}") from error


async def _until_ready(process: asyncio.subprocess.Process, url: str) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            while process.returncode is None:
                with suppress(aiohttp.ClientError):
                    async with aiohttp.request("GET", f"{url}/readyz", raise_for_status=True):
                        return
                await asyncio.sleep(0.2)
            raise OffhookError(f"the server exited with status {process.returncode}")
    raise OffhookError(f"the server was not ready within {_START_SECONDS} s")


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:
            process.kill()
    await process.wait()
