"""The speech pool on a real local Ray Serve. Its engines are stand-ins that note their work."""

import asyncio
import json
import subprocess
import time
from contextlib import aclosing

import psutil
import pytest

from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError, OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.server.engine_loader import Engines
from offhook.testing import check_synthesizer, check_transcriber
from offhook.testing.speech import WORD_SECONDS
from tests.support.ray_pool import HEARD, PATIENCE, ROOT, ray_pool
from tests.support.standin_speech import clauses, spoken

pytest.importorskip("ray.serve")

KEY = "key-of-the-pool-0123456789abcdefgh"
SECRETS = [name for name, field in Settings.model_fields.items() if "Secret" in repr(field)]
PATIENT = {"tts_timeout": 120, "stt_timeout": 120, "stall_timeout": 120}


@pytest.fixture(scope="module")
def pool():
    with ray_pool(voices=2, most_voices=3, dashboard=True, api_key=KEY) as pool:
        yield pool


@pytest.fixture
async def connect(pool):
    async with aclosing(Engines()) as engines:

        def connect(scheme="http"):
            url = pool.url.replace("http", scheme)
            return engines.load_voice(Settings(tts_url=url, tts_key=KEY, **PATIENT))

        yield connect


@pytest.fixture
async def node(serve, pool):
    async def parrot(call, said):
        yield "Stall la la la." if said == "Stall" else f"You said: {said}"

    keys = {"tts_key": KEY, "stt_key": KEY}
    return await serve(parrot, Engines(), tts_url=pool.url, stt_url=pool.url, **keys, **PATIENT)


async def eventually(found):
    deadline = time.monotonic() + PATIENCE
    while not (value := found()):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)
    return value


def count(pool, event, word):
    return sum(note[1:] == (event, word) for note in pool.notes())


async def test_a_call_is_heard_and_answered(node, say):
    async with Caller(node.url) as caller:
        await caller.play(await say("Good morning, everyone.", SAMPLE_RATE))
        assert (await caller.next("reply"))["text"] == f"You said: {HEARD}"
    assert sum(packet.seconds for packet in caller.packets if packet.audible) > 1
    assert not [event for event in caller.events if event["type"] == "error"]


async def test_the_pool_keeps_its_engines_capabilities_and_conforms(pool, connect, say):
    speech = await say("One coffee, please.")
    async with aclosing(Engines()) as engines:
        remote = await engines.load_recogniser(Settings(stt_url=pool.url, stt_key=KEY, **PATIENT))
        assert remote.capabilities == Capabilities(word_times=True, alternatives=True)
        heard = await remote.transcribe(speech, RecogniserOptions())
        assert list(heard.alternatives) == [f"{HEARD} with"]
        await check_transcriber(remote, speech, HEARD, timeout=PATIENCE)
    await check_synthesizer(await connect(), timeout=PATIENCE)


async def test_the_socket_brings_true_word_times(connect):
    deltas = await spoken(await connect("ws"), "I misunderstood a lot.")
    starts = [word.at for delta in deltas for word in delta.words]
    assert starts == pytest.approx([n * WORD_SECONDS for n in range(4)], abs=0.02)


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_audio_comes_as_it_is_made_and_leaving_stops_the_replica(pool, connect, scheme):
    word = f"Stall{scheme}"  # the voice makes two windows of it, then waits until it is cancelled
    voice = await connect(scheme)
    async with aclosing(voice.stream(clauses(f"{word} la la la la."), VoiceOptions())) as deltas:
        while not len((await anext(deltas)).audio):
            pass
        assert not count(pool, "end", word)
    await eventually(lambda: count(pool, "end", word))
    assert count(pool, "begin", word) == 1
    assert count(pool, "window", word) <= 2


async def test_it_needs_its_key_and_bounds_bodies(pool, http):
    url, key = f"{pool.url}/audio/speech", {"Authorization": f"Bearer {KEY}"}
    assert (await http.post(url, json={"input": "Hello"})).status == 401
    large = key | {"Content-Length": str(2**30)}
    async with http.post(url, data=json.dumps({"input": "Hello"}), headers=large) as response:
        assert response.status == 413


def test_ray_neither_shows_nor_logs_the_key(pool):
    shown, logs = pool.shown(), pool.logs()
    assert "Recogniser" in shown and "max_calls" in logs  # one of the args
    assert KEY not in shown and KEY not in logs


def test_every_port_is_on_loopback(pool):
    sockets = [each for process in pool.processes() for each in process.net_connections()]
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert {address.removeprefix("::ffff:") for address in addresses} - {"::1"} == {"127.0.0.1"}


async def test_a_failure_is_the_requests_alone_and_no_speech_is_logged(pool, connect):
    voice, before = await connect(), pool.loaded()
    with pytest.raises(BackendError, match=r"502: a speech replica failed$"):
        await spoken(voice, "Crash on marmalade.")
    assert await spoken(voice, "More marmalade.")
    assert before <= pool.loaded()
    logs = await eventually(lambda: "a speech request failed" in (logs := pool.logs()) and logs)
    assert "RuntimeError" in logs
    assert not [secret for secret in ("marmalade", HEARD, KEY) if secret in logs]


async def test_a_killed_replica_costs_one_reply(pool, node):
    async with Caller(node.url) as caller:
        caller.send({"type": "text", "text": "Stall"})
        await caller.audible(0)
        (victim,) = pool.speaking()
        pool.kill(victim)
        await caller.next("error")
        caller.send({"type": "text", "text": "Again"})
        await caller.next("reply", text="You said: Again")
    assert len([event for event in caller.events if event["type"] == "error"]) == 1
    await eventually(lambda: len(pool.loaded() - {victim}) >= 2)


async def test_a_clause_that_had_made_no_sound_goes_to_another_replica(pool, connect):
    speaking = asyncio.create_task(spoken(await connect(), "Hesitate a little."))
    (victim,) = await eventually(pool.speaking)
    pool.kill(victim)
    assert sum(len(delta.audio) / delta.rate for delta in await speaking) >= 3 * WORD_SECONDS
    assert count(pool, "begin", "Hesitate") == 2
    await eventually(lambda: len(pool.loaded() - {victim}) >= 2)


async def test_a_replica_out_of_gpu_memory_is_replaced(pool, connect):
    voice = await connect()
    with pytest.raises(BackendError, match=r"502: a speech replica failed$"):
        await spoken(voice, "Exhaust it.")
    (victim,) = [pid for pid, *what in pool.notes() if what == ["begin", "Exhaust"]]
    assert await spoken(voice, "Still here.")
    await eventually(lambda: not psutil.pid_exists(victim) and len(pool.loaded()) >= 2)
    assert "the device failed" in pool.logs()


async def test_load_adds_a_replica(pool, connect):
    voice = await connect()
    assert len(pool.loaded()) == 2
    async with asyncio.TaskGroup() as tasks:
        load = [tasks.create_task(spoken(voice, "Stallmany la la la.")) for _ in range(8)]
        await eventually(lambda: len(pool.loaded()) == 3)
        for task in load:
            task.cancel()
    await eventually(lambda: not pool.speaking())


@pytest.mark.parametrize(
    ("device", "cluster", "cores", "gpus"),
    [
        ("auto", {"CPU": 16, "GPU": 1}, 2, 0.25),
        ("auto", {"CPU": 2}, 0.5, 0),
        ("cpu", {"CPU": 16, "GPU": 1}, 2, 0),
        ("cuda", {}, 2, 0.25),
    ],
)
def test_replicas_share_what_the_cluster_has(monkeypatch, device, cluster, cores, gpus):
    from offhook.cluster.pool import application

    monkeypatch.setattr("ray.cluster_resources", lambda: cluster)
    _, *engines = application({"device": device, "threads": 2})._bound_deployment.init_args
    for engine in (each._bound_deployment for each in engines):
        assert engine.ray_actor_options == {"num_cpus": cores, "num_gpus": gpus}
        assert engine.init_args[0]["device"] == (device if gpus else "cpu")  # auto may fall back


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_stopped_before_ray_and_again_by_the_application(tmp_path, name):
    from offhook.cluster.pool import application

    def through_the_script(argument):
        command = [ROOT / "deploy/ray.sh", "true", argument]
        return subprocess.run(command, env={"HOME": tmp_path}, capture_output=True, text=True)

    config, shipped = tmp_path / "ray.yaml", (ROOT / "deploy/ray.yaml").read_text()
    for line in (f"{name}: {KEY}", f'env_vars: {{"OFFHOOK_{name.upper()}": {KEY}}}'):
        config.write_text(shipped.replace("port: 8100", line))
        for argument in (config, f"{name}={KEY}"):
            ran = through_the_script(argument)
            assert ran.returncode == 1 and "secret" in ran.stderr and KEY not in ran.stderr
    config.write_text(shipped.replace("port: 8100", f"tls_key: key.pem  # not {name}: here"))
    assert through_the_script(config).returncode == 0
    with pytest.raises(OffhookError, match=f"OFFHOOK_{name.upper()}") as refusal:
        application({name: KEY})
    assert KEY not in str(refusal.value)
