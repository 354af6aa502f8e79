"""Calls to a real `offhook serve` through NATs, firewalls and a real coturn."""

import asyncio
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import aioice.stun
import aioice.turn
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Balancer
from playwright.async_api import async_playwright, expect

from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.media import files
from offhook.signaling import ice
from tests.support.browser import CAPTION, CHROMIUM, ENERGY, HEARD, WATCH, press, until
from tests.support.firefox import FIREFOX, firefox
from tests.support.namespaces import CLOUD, RELAY, SERVER, STRICT, Internet, program
from tests.support.webrtc import parts

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or os.geteuid() != 0
    or not all(map(program, ["ip", "nft", "turnserver", "openssl"])),
    reason="needs root on Linux, with iproute2, nftables, coturn and openssl",
)

KEY, SECRET = "k" * 32, "the secret shared with the relay"
TURN = f"turn:{RELAY}:3478,turns:{RELAY}:443"
KNOWN = ("--public-ip", CLOUD, "--udp-ports", "40000-40009")
RELAYED = ("--stun-url", f"stun:{RELAY}", "--turn-url", TURN, "--turn-secret", SECRET)
DIRECT = f"meta l4proto udp ip daddr != {RELAY}"
ALL_UDP = "meta l4proto udp"
ENGINES = """
from aiohttp import web
from tests.support.standin_speech import pcm

async def speak(request):
    return web.Response(body=pcm(), content_type="audio/pcm")

async def transcribe(request):
    await request.read()
    return web.json_response({"text": "A coffee, please."})

app = web.Application()
app.router.add_post("/v1/audio/speech", speak)
app.router.add_post("/v1/audio/transcriptions", transcribe)
web.run_app(app, host="127.0.0.1", port=9000, print=None)
"""
AGENT = "async def agent(call, said):\n    yield 'Coming up.'\n"
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    (folder / "barista.py").write_text(AGENT)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += f" -addext subjectAltName=IP:{CLOUD},IP:{RELAY} -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def internet(folder):
    with Internet() as internet:
        try:
            internet.build()
            internet.rules()
        except (PermissionError, subprocess.CalledProcessError):
            pytest.skip("this machine allows no network namespaces with NAT")
        shipped = (ROOT / "deploy" / "turnserver.conf").read_text()
        (folder / "turn.conf").write_text(f"{shipped}static-auth-secret={SECRET}\n")
        relay = [program("turnserver"), "-c", "turn.conf"]
        relay += ["--cert", "cert.pem", "--pkey", "key.pem"]
        relay += ["--pidfile", "turn.pid", "--db", "turn.db"]
        log = internet.enter_context((folder / "turn.log").open("w"))
        internet.start("relay", *relay, cwd=folder, stdout=log, stderr=log)
        internet.start("server", sys.executable, "-c", ENGINES, cwd=ROOT)
        internet.listening("relay", RELAY, 443)
        internet.listening("server", "127.0.0.1", 9000)
        yield internet


@pytest.fixture(scope="module")
def server(internet, folder):
    """Gives the public URL and the process id of a server with these flags. Each starts once."""

    @functools.cache
    def server(*flags):
        words = [sys.executable, "-m", "offhook", "serve", "barista.py:agent", "--greeting", ""]
        words += ["--host", "0.0.0.0", "--port", 0, "--api-key", KEY, *flags]
        words += [f"--{kind}-url=http://127.0.0.1:9000/v1" for kind in ("tts", "stt", "llm")]
        process = internet.start("server", *words, cwd=folder, stdout=subprocess.PIPE, text=True)
        url = process.stdout.readline().split()[-1]
        return url.replace("127.0.0.1", CLOUD), process.pid

    return server


@pytest.fixture
def secure(server):
    return server(*RELAYED, "--tls-cert", "cert.pem", "--tls-key", "key.pem")[0]


@pytest.fixture
async def order(say):
    return await say("A large coffee, please.", SAMPLE_RATE)


@pytest.fixture
def home(order, internet):
    """Runs the test on the caller's machine. Gives the way to set the routers' rules."""
    internet.rules()
    with internet.inside("caller"):
        yield internet.rules


async def talk(url, order):
    """Audio both ways. Gives the kind of the caller's candidate, and where it sent to."""
    async with asyncio.timeout(60), Caller(url, KEY) as caller:
        await caller.play(order)
        assert (await caller.next("transcript", final=True))["text"] == "A coffee, please."
        await caller.audible(0)
        pair = parts(caller._peer)[3]._nominated[1]
        return pair.local_candidate.type, *pair.remote_addr


async def fails(url, why="no media connection"):
    caller = Caller(url, KEY)
    caller.connect_timeout = 4.0
    with pytest.raises(OffhookError, match=why):
        await caller.__aenter__()


def udp_sockets(pid):
    rows = Path(f"/proc/{pid}/net/udp").read_text().splitlines()[1:]
    held = {os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{pid}/fd").iterdir()}
    return sum(f"socket:[{row.split()[9]}]" in held for row in rows)


async def test_behind_a_one_to_one_nat_the_public_ip_and_the_ports_are_enough(server, home, order):
    kind, address, port = await talk(server(*KNOWN)[0], order)
    assert (kind, address) == ("host", CLOUD) and 40000 <= port <= 40009


async def test_a_balancer_on_the_callers_own_machine_may_lead_elsewhere(server, home, order):
    async def forward(request):
        data, headers = await request.read(), request.headers
        reply = await http.request(request.method, url + request.path, data=data, headers=headers)
        return web.Response(body=await reply.read(), status=reply.status, headers=reply.headers)

    url, app = server(*KNOWN)[0], web.Application()
    app.router.add_route("*", "/{path:.*}", forward)
    async with aiohttp.ClientSession() as http, Balancer(app) as balancer:
        assert (await talk(str(balancer.make_url("")), order))[:2] == ("host", CLOUD)


async def test_stun_finds_the_public_ip(server, home, order):
    assert (await talk(server(*RELAYED[:2])[0], order))[:2] == ("host", CLOUD)


async def test_a_relay_is_not_used_while_there_is_a_direct_path(server, home, order):
    assert (await talk(server(*RELAYED)[0], order))[:2] == ("host", CLOUD)


async def test_with_the_direct_path_blocked_only_turn_gets_through(server, home, order):
    home(DIRECT)
    await fails(server(*KNOWN)[0])
    assert (await talk(server(*RELAYED)[0], order))[:2] == ("relay", CLOUD)


async def test_a_server_behind_a_strict_nat_needs_no_relay_of_its_own(server, home, order):
    home(cloud=STRICT)
    await fails(server(*RELAYED[:2])[0])
    assert (await talk(server(*RELAYED)[0], order))[:2] == ("relay", CLOUD)


async def test_a_relay_that_refuses_is_named(server, home):
    home(DIRECT)
    await fails(server(*RELAYED[:-1], "another secret")[0], "TURN server gave no")


async def allocate(secret, age=0):
    settings = Settings(turn_url=TURN, turn_secret=secret)
    (given,) = ice.servers(settings, time.time() - age)
    transport, protocol = await aioice.turn.create_turn_endpoint(
        Errors, (RELAY, 3478), given["username"], given["credential"]
    )
    return transport, protocol.errors


class Errors(asyncio.DatagramProtocol):
    def __init__(self):
        self.errors = asyncio.Queue()
        self.error_received = self.errors.put_nowait


async def test_credentials_last_the_longest_call_and_then_are_refused_like_wrong_ones(home):
    longest = Settings().max_call_length
    (await allocate(SECRET, longest))[0].close()
    for secret, age in [(SECRET, longest + 660), ("wrong", 0)]:
        with pytest.raises(aioice.stun.TransactionFailed, match="401"):
            await allocate(secret, age)


async def test_the_relay_does_not_lead_into_a_private_network(home):
    transport, errors = await allocate(SECRET)
    transport.sendto(b"hello", (SERVER, 40000))
    assert "403" in str(await asyncio.wait_for(errors.get(), 30))
    transport.close()


async def test_a_caller_cut_off_from_the_relay_frees_the_servers_port(
    server, home, monkeypatch, http
):
    url, pid = server(*RELAYED)
    home(DIRECT)
    async with Caller(url, KEY):
        assert udp_sockets(pid)
        home(ALL_UDP)
        monkeypatch.setattr(aioice.stun, "RETRY_MAX", 0)  # or the caller's goodbye takes a minute
        async with asyncio.timeout(60):
            while udp_sockets(pid):
                await asyncio.sleep(0.1)
    listed = await http.get(url + "/v1/calls", headers={"Authorization": f"Bearer {KEY}"})
    assert (await listed.json())["data"] == []


async def test_the_command_gets_through_with_no_udp_at_all(secure, home, order, folder):
    home(ALL_UDP)
    files.write(folder / "order.wav", order, SAMPLE_RATE)
    command = [sys.executable, "-m", "offhook", "call", secure, "order.wav", "--api-key", KEY]
    run = functools.partial(subprocess.run, command, cwd=folder, capture_output=True, text=True)
    assert "certificate that is not trusted" in run().stderr
    done = run(env={**os.environ, "SSL_CERT_FILE": "cert.pem"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "caller: A coffee, please." in done.stdout and "wait: " in done.stdout


SELECTED = """async () => {
  const stats = await peers.at(-1).getStats();
  const { selectedCandidatePairId } = [...stats.values()].find(({ type }) => type === "transport");
  return stats.get(stats.get(selectedCandidatePairId).localCandidateId).relayProtocol;
}"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
@pytest.mark.parametrize(
    ("blocked", "ways"), [(DIRECT, {"udp", "tls"}), (ALL_UDP, {"tls"})], ids=["direct", "udp"]
)
async def test_chromium_relays_a_call_with_a_token(secure, home, order, folder, blocked, ways):
    home(blocked)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as backend:
        token = (await (await backend.post(secure + "/v1/tokens", ssl=False)).json())["token"]
    files.write(folder / "loop.wav", np.pad(order, (0, 2 * SAMPLE_RATE)), SAMPLE_RATE)
    flags = ["--ignore-certificate-errors", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-audio-capture={folder / 'loop.wav'}")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = await browser.new_page(permissions=["microphone"])
        await page.add_init_script(WATCH)
        await page.goto(f"{secure}/#token={token}")
        await press(page, "Call")
        # The clip loops, so on a slow machine it may talk over any one reply.
        for who, text in ((".caller", "A coffee, please."), (".agent:not(.live)", "Coming")):
            await expect(page.locator(f"{who} .heard", has_text=text).first).to_be_visible()
        async with asyncio.timeout(30):  # a caption may be ahead of its sound
            while await page.evaluate(ENERGY) <= 0.001:
                await asyncio.sleep(0.1)
        assert await page.evaluate(SELECTED) in ways
        await browser.close()


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")
async def test_firefox_relays_a_typed_call(server, home, tmp_path):
    home(DIRECT)
    async with firefox(tmp_path) as tab:
        await tab.goto(f"{server(*RELAYED)[0]}/#key={KEY}")
        await tab.evaluate(WATCH)
        await tab.evaluate("text.value = 'A coffee'; composer.requestSubmit()")
        await until(tab, CAPTION, "Coming up.")
        await until(tab, HEARD)
