"""A private Ray Serve speech pool on loopback, from the shipped configuration.

    with ray_pool() as pool:  # blocks, so use a module's fixture or asyncio.to_thread
        ...  # --tts-url pool.url --stt-url pool.url
        pool.kill(pool.speaking()[-1])

By default its engines are stand-ins. The voice makes a quarter of a second of tone a word, takes
`PACE` seconds over each, and notes them. The recogniser hears `HEARD` in any speech.
"""

import asyncio
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from offhook.core.capabilities import Capabilities
from offhook.core.transcriber import TimedWord, Transcription
from offhook.server.engine_loader import Engines
from offhook.testing.speech import ToneVoice

ROOT = Path(__file__).parents[2]
HEARD = "One coffee, please."
PACE = 0.05
PATIENCE = 400  # seconds, for a crowded machine
_FOLDER = "SPEECH_POOL_FOLDER"
_DASHBOARD = "SPEECH_POOL_DASHBOARD"
_DASHBOARD_PATHS = [
    *("api/serve/applications/", "api/jobs/", "logical/actors", "nodes?view=summary"),
    *(f"api/v0/{kind}?detail=1" for kind in ("actors", "tasks", "runtime_envs", "workers")),
]


class Pool:
    def __init__(self, folder, port, dashboard):
        self.folder, self.driver, self.dashboard = folder, None, dashboard
        self.token = secrets.token_hex()  # Ray's own
        self.url = f"http://127.0.0.1:{port}/v1"

    def processes(self):
        """Those that this pool started: they stay in its session, even if their parent dies."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.driver.pid and process.status() != "zombie":
                    found.append(process)
        return found

    def replicas(self, deployment="Voice"):
        """The process ids of Voice, Recogniser or Front, those that are starting too."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if f"ServeReplica:speech:{deployment}" in " ".join(process.cmdline()):
                    found.append(process.pid)
        return found

    def notes(self):
        """What the stand-in voices did, in order: (process id, event, the clause's first word)."""
        lines = (self.folder / "notes").read_text().split("\n")[:-1]
        return [(int(pid), event, word) for pid, event, word in map(str.split, lines)]

    def speaking(self):
        """The stand-in voices that are in the middle of a clause, the latest last."""
        busy, alive = [], self.replicas()
        for pid, event, _ in self.notes():
            if event == "begin":
                busy.append(pid)
            elif event == "end":
                busy.remove(pid)
        return [pid for pid in busy if pid in alive]

    def loaded(self):
        """The stand-in voices that are alive and have loaded."""
        return {pid for pid, event, _ in self.notes() if event == "load"} & {*self.replicas()}

    def kill(self, pid):
        next(process for process in self.processes() if process.pid == pid).kill()

    def logs(self):
        files = [self.folder / "output", *self.folder.glob("session_latest/logs/**/*")]
        return "".join(file.read_text(errors="replace") for file in files if file.is_file())

    def shown(self):
        """What Ray's dashboard tells its users about applications, actors and jobs."""
        text = ""
        for path in _DASHBOARD_PATHS:
            url = f"http://127.0.0.1:{self.dashboard}/{path}"
            request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.token}"})
            with urllib.request.urlopen(request) as answer:
                text += answer.read().decode()
        return text

    def start(self, environment, voices):
        """False if Ray itself timed out."""
        environment = environment | {_FOLDER: str(self.folder), "PYTHONPATH": str(ROOT)}
        environment |= {_DASHBOARD: str(self.dashboard or ""), "RAY_AUTH_TOKEN": self.token}
        for kind in ("REPLICA", "HANDLE"):
            environment[f"RAY_SERVE_{kind}_AUTOSCALING_METRIC_PUSH_INTERVAL_S"] = "1"
        with (self.folder / "output").open("w") as output:
            self.driver = subprocess.Popen(
                [ROOT / "deploy/ray.sh", sys.executable, "-m", "tests.support.ray_pool"],
                cwd=ROOT,
                env=os.environ | environment,
                stdin=subprocess.PIPE,  # its end tells the pool that the tests have died
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        for _ in range(PATIENCE * 4):
            ended, output = self.driver.poll() is not None, (self.folder / "output").read_text()
            if "timed out during startup" in output:
                self.stop()
                return False
            assert not ended and not re.search(r"ERROR .* controller ", output), output
            with suppress(OSError):
                urllib.request.urlopen(self.url.replace("/v1", "/readyz"), timeout=5).close()
                if len(self.loaded()) >= voices:
                    return True
            time.sleep(0.25)
        raise TimeoutError(output)

    def stop(self):
        while self.driver and (left := self.processes()):
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
        if self.driver:
            self.driver.communicate()


@contextmanager
def ray_pool(voices=2, most_voices=None, real=False, dashboard=False, **settings):
    """`real` loads the models. `settings` are those of `offhook serve`, such as `api_key`."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        port, dashboard = a.getsockname()[1], dashboard and b.getsockname()[1]
    config = yaml.safe_load((ROOT / "deploy/ray.yaml").read_text())
    app = config["applications"][0]
    key = {"OFFHOOK_API_KEY": settings.pop("api_key")} if "api_key" in settings else {}
    app["args"] |= {"port": port, "device": "cpu", **settings}
    if not real:
        app["import_path"] = "tests.support.ray_pool:standins"
    counts = {"Voice": (voices, most_voices or voices), "Recogniser": (1, 1)}
    for deployment in app["deployments"][:2]:
        least, most = counts[deployment["name"]]
        scaling = {"min_replicas": least, "max_replicas": most, "upscale_delay_s": 0}
        scaling |= {"look_back_period_s": 2, "metrics_interval_s": 1}
        deployment["autoscaling_config"] = deployment["autoscaling_config"] | scaling
    # Ray's sockets go here, and their paths may have about 100 characters.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as name:
        pool = Pool(Path(name), port, dashboard)
        (pool.folder / "ray.yaml").write_text(yaml.safe_dump(config))
        (pool.folder / "notes").touch()
        try:
            # Ray gives its own processes a fixed time to start, which a crowded machine may miss.
            assert any(pool.start(key, 0 if real else voices) for _ in range(3))
            yield pool
        finally:
            pool.stop()


def _notes():
    return Path(os.environ[_FOLDER], "notes")


def _note(event, word="-"):
    with _notes().open("a") as notes:
        notes.write(f"{os.getpid()} {event} {word}\n")


class _Voice:
    """A clause's first word may make it misbehave.

    "Crash" fails, and "Exhaust" runs out of GPU memory. One that starts with "Stall" stops after
    two windows until it is cancelled, and the pool's first "Hesitate" does so before any.
    """

    capabilities = Capabilities(word_times=True, voices=("tone",), default_voice="tone")

    async def stream(self, clauses, options):
        async for clause in clauses:  # the pool sends one a stream
            word, made = clause.split()[0].strip(".,"), 0
            hesitates = word == "Hesitate" and word not in _notes().read_text()
            _note("begin", word)
            try:
                if word in ("Crash", "Exhaust"):
                    raise RuntimeError(clause + " CUDA out of memory" * (word == "Exhaust"))
                async with aclosing(ToneVoice().stream(_one(clause), options)) as deltas:
                    async for delta in deltas:
                        stalls = hesitates or (word.startswith("Stall") and made == 2)
                        await asyncio.sleep(2 * PATIENCE if stalls else PACE)
                        _note("window", word)
                        made += 1
                        yield delta
            finally:
                _note("end", word)


async def _one(clause):
    yield clause


class _Transcriber:
    capabilities = Capabilities(word_times=True, alternatives=True)

    async def transcribe(self, audio, options, *, live=True, words=False):
        timed = [TimedWord(HEARD, 0, 0.1)] * words
        return Transcription(HEARD, options.language or "en", timed, [f"{HEARD} with"])


class _Engines(Engines):
    async def load_voice(self, settings):
        _note("load")
        return _Voice()

    async def load_recogniser(self, settings):
        return _Transcriber()


def standins(args):
    from offhook.cluster.pool import bind

    return bind(args, _Engines)


def _end_with_the_tests():
    os.read(0, 1)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    import ray
    from ray.serve.scripts import cli

    # What `serve run` would do first, but light. More cores are claimed than there may be.
    folder, port = os.environ[_FOLDER], int(os.environ[_DASHBOARD] or 0)
    dashboard = {"include_dashboard": bool(port), "dashboard_port": port or None}
    ray.init("local", num_cpus=5, object_store_memory=2**27, _temp_dir=folder, **dashboard)
    cli(["run", f"{folder}/ray.yaml"])
