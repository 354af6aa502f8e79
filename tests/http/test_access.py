"""Who may do what: the key, tokens, other sites' pages and public addresses."""

import asyncio
import hashlib
import random
import string
import time

import aiohttp
import jwt
import pytest

import offhook
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http import access
from offhook.http.spent_tokens import SpentTokens
from offhook.server.server import Server
from tests.support.access import KEY, OPEN, bearer, dial, issued, walk  # noqa: F401
from tests.support.light import light_engines, parrot

# ruff: noqa: F811

CARRIERS = {
    f"/v1/{carrier}/{route}"
    for carrier in ("twilio", "telnyx", "plivo", "vonage", "exotel")
    for route in ("voice", "stream", "stream/{ticket}", "transfer/{ticket}", "dial/{ticket}")
}
BY_TICKET = {"/v1/telnyx/dial/{ticket}"}  # which is its only proof; a wrong one does nothing
FOR_TOKENS = {
    *(("POST", "/v1/calls"), ("GET", "/v1/ice")),
    *(("DELETE", "/v1/calls/{id}"), ("POST", "/v1/calls/{id}/resume")),
}
FOR_SECRETS = {
    *(("POST", "/v1/realtime/calls"), ("POST", "/v1/realtime/calls/{id}/hangup")),
    *(("GET", "/v1/realtime"), ("GET", "/v1/ice")),
}


def minted(key=KEY, algorithm="HS256", **claims):
    """As the docs tell a backend to."""
    claims = {"aud": "offhook", "exp": int(time.time()) + 600, **claims}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


async def made_secret(http, server, **metadata):
    url = server.url + "/v1/realtime/client_secrets"
    return (await (await http.post(url, params=metadata, headers=bearer(KEY))).json())["value"]


@pytest.mark.parametrize("given", ["", "wrong", KEY[:-1], "é", minted("x" * 32)[:20], "ek_x"])
async def test_every_route_needs_the_key_but_those_named_here(light, http, given):
    server = await light(api_key=KEY)
    for (method, path), status in (await walk(http, server, bearer(given))).items():
        expected = 200 if path in OPEN | BY_TICKET else 403 if path in CARRIERS else 401
        assert status == expected, (method, path)
    for path in ("/nowhere", "/v1/twilio/../calls", "/v1/twilio/x", "//v1/calls"):
        assert (await http.get(server.url + path)).status == 401, path


async def test_the_key_opens_every_route_and_a_token_only_its_own(light, http):
    server = await light(api_key=f" {KEY}\n")
    assert 401 not in (await walk(http, server, bearer(KEY))).values()
    token, secret = await issued(http, server), await made_secret(http, server)
    swapped = (f"ek_{token}", set()), (secret.removeprefix("ek_"), set())
    for given, routes in ((token, FOR_TOKENS), (secret, FOR_SECRETS), *swapped):
        statuses = await walk(http, server, bearer(given))
        let_in = {route for route, status in statuses.items() if status != 401}
        assert {route for route in let_in if route[1] not in OPEN | CARRIERS} == routes


async def test_a_tokens_metadata_is_all_that_its_call_has_on_any_node(light, http, dial):
    signed = {"user": "Zoë", "plan": "free"}
    token = await issued(http, await light(api_key=KEY), metadata=signed)
    node, query = await light(api_key=KEY), "?plan=gold&admin=1"
    secret = await made_secret(http, node, **signed)
    assert (await dial(node, token, "/v1/calls" + query)).status == 201
    assert (await dial(node, secret, "/v1/realtime/calls" + query)).status == 201
    secret = await made_secret(http, node, **signed)
    assert (await dial(node, minted(metadata=signed), "/v1/calls" + query)).status == 201
    assert (await dial(node, minted(), "/v1/calls" + query)).status == 201
    assert (await dial(node, KEY, "/v1/calls" + query)).status == 201
    protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
    async with http.ws_connect(f"{node.url}/v1/realtime{query}", protocols=protocols):
        seen = [session.call.metadata for session in node.calls.values()]
    assert seen == [signed, signed, signed, {}, {"plan": "gold", "admin": "1"}, signed]


async def test_a_token_hangs_up_only_its_own_call_even_once_expired(light, http, dial, monkeypatch):
    server = await light(api_key=KEY)
    mine, theirs = await issued(http, server), await issued(http, server)
    url = server.url + (await dial(server, mine)).headers["Location"]
    (session,) = server.calls.values()
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    for refused in (
        await dial(server, mine),
        await http.get(server.url + "/v1/ice", headers=bearer(mine)),
    ):
        assert refused.status == 401 and "expired" in await refused.text()
    assert (await http.delete(url, headers=bearer(theirs))).status == 403
    hang_up = url.replace("/calls", "/realtime/calls") + "/hangup"
    assert (await http.post(hang_up, headers=bearer(await made_secret(http, server)))).status == 403
    assert not session.ended.is_set()
    assert (await http.delete(url, headers=bearer(mine))).status == 204
    assert session.call.end_reason == "caller"


@pytest.mark.parametrize("key", [KEY, None])
async def test_a_token_starts_one_call_however_many_ask_at_once(light, http, dial, key):
    server = await light(api_key=key)
    token = await issued(http, server)
    answers = await asyncio.gather(*(dial(server, token) for _ in range(5)))
    assert sorted(each.status for each in answers) == [201, 401, 401, 401, 401]
    started = next(each for each in answers if each.ok).headers["Location"]
    assert (await http.delete(server.url + started, headers=bearer(token))).status == 204
    again = await dial(server, token)
    assert again.status == 401 and "already been used" in await again.text()
    assert (await dial(server, await issued(http, server))).status == 201


async def test_a_used_token_cannot_be_spelt_anew(light, dial):
    server, token = await light(api_key=KEY), minted()
    assert (await dial(server, token)).status == 201
    head, claims, signature = token.split(".")
    last_letters = [token[:-1] + letter for letter in "ABCDEFGH"]
    for spelling in (token + "=", f"{head}.{claims}=.{signature}", f"  {token}", *last_letters):
        assert (await dial(server, spelling)).status == 401, spelling


async def test_a_client_secret_starts_one_session_by_either_route(light, http, dial):
    server = await light(api_key=KEY)
    secret, url = await made_secret(http, server), server.url + "/v1/realtime"
    assert (await http.get(url, headers=bearer(secret))).status == 400  # no WebSocket
    async with http.ws_connect(url, headers=bearer(secret)):
        assert (await dial(server, secret, "/v1/realtime/calls")).status == 401
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await http.ws_connect(url, protocols=["realtime", f"openai-insecure-api-key.{secret}"])


async def test_a_refusal_does_not_use_a_token_up(light, http, dial):
    verdicts = [None, offhook.Rejected("not yet"), RuntimeError("a bug"), None]

    def on_start(call):
        if verdict := verdicts.pop(0):
            raise verdict

    server = await light(offhook.App(parrot, on_start=on_start), api_key=KEY, max_calls=1)
    token, url = minted(), server.url + "/v1/calls"
    other = (await dial(server, KEY)).headers["Location"]
    assert (await dial(server, token)).status == 503
    await http.delete(server.url + other, headers=bearer(KEY))
    bad_offer = {**bearer(token), "Content-Type": "application/sdp"}
    assert (await http.post(url, data="v=0", headers=bad_offer)).status == 400
    assert [(await dial(server, token)).status for _ in range(4)] == [403, 500, 201, 401]


async def test_a_token_can_be_made_for_several_calls(light, http, dial):
    server = await light(api_key=KEY)
    for token in (await issued(http, server, calls=2), minted(calls=2)):
        assert [(await dial(server, token)).status for _ in range(3)] == [201, 201, 401]


async def test_tokens_with_the_same_metadata_keep_to_their_own_calls(light, http, dial):
    server, exp = await light(api_key=KEY), int(time.time()) + 60
    one, other = (minted(exp=exp, metadata={"plan": "free"}, sub=name) for name in "ab")
    url = server.url + (await dial(server, one)).headers["Location"]
    assert (await dial(server, other)).status == 201
    assert (await http.delete(url, headers=bearer(other))).status == 403
    assert (await http.delete(url, headers=bearer(one))).status == 204


async def test_a_token_does_no_more_on_a_keyless_server(light, http, dial):
    server = await light()
    token = await issued(http, server)
    statuses = await walk(http, server, bearer(token))
    assert {r for r, status in statuses.items() if status != 401 and r[1] not in OPEN} == FOR_TOKENS
    url = server.url + (await dial(server)).headers["Location"]
    assert (await http.delete(url, headers=bearer(token))).status == 403


async def test_a_used_token_stays_used_on_another_node(light, dial, tmp_path):
    nodes = [await light(api_key=KEY, token_dir=tmp_path) for _ in range(2)]
    token = minted()
    answers = await asyncio.gather(*(dial(node, token) for node in nodes * 2))
    assert sorted(each.status for each in answers) == [201, 401, 401, 401]


async def test_a_used_token_stays_used_after_a_restart(dial, unused_tcp_port):
    token, statuses = minted(exp=time.time() + 60), []
    for _ in range(2):
        server = Server(parrot, Settings(api_key=KEY, port=unused_tcp_port), light_engines())
        await server.start()
        statuses.append((await dial(server, token, headers={"Connection": "close"})).status)
        await server.stop()
    assert statuses == [201, 401]


async def test_used_tokens_are_forgotten_once_expired(light, dial, tmp_path, monkeypatch):
    server, now = await light(api_key=KEY, token_dir=tmp_path), time.time()
    (tmp_path / "1-notes.txt").touch()
    for life in (60, 7200):
        assert (await dial(server, minted(exp=now + life))).status == 201
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    SpentTokens(server.manager.settings).sweep()
    assert {p.name.partition("-")[0] for p in tmp_path.iterdir()} == {"1", str(int(now + 7200))}


async def test_a_token_is_refused_if_its_use_cannot_be_noted(light, dial, tmp_path, caplog):
    (tmp_path / "file").touch()
    server = await light(api_key=KEY, token_dir=tmp_path / "file")
    assert (await dial(server, minted())).status == 500 and "--token-dir" in caplog.text
    assert (await dial(server, KEY)).status == 201


async def test_a_token_that_the_balancer_has_seen_used_is_refused(light, dial):
    server, token = await light(api_key=KEY), minted()
    digest = hashlib.sha256(token.split(".")[1].encode()).hexdigest().upper()
    for named, status in [("none", 401), ("0" * 64, 401), (digest, 201), (digest, 401)]:
        assert (await dial(server, token, headers={"Offhook-Unused-Token": named})).status == status


@pytest.mark.filterwarnings("ignore:The HMAC key")
async def test_tokens_that_are_forged_or_malformed(light, dial):
    server = await light(api_key=KEY)
    head, _, signature = minted().split(".")
    for token in [
        minted("another key of thirty-two bytes!"),
        minted(None, "none"),
        minted(algorithm="HS512"),
        ".".join([head, minted(metadata={"admin": "1"}).split(".")[1], signature]),
        "ek_" + minted(),
        jwt.utils.base64url_encode(b"[" * 30_000).decode() + ".e30.",
        jwt.utils.base64url_encode(b'{"alg": []}').decode() + ".e30.",
        minted(aud="something else"),
        minted(aud=None),
        minted(exp=None),
        minted(exp=time.time() * 1000),
        minted(exp=float("nan")),
        minted(nbf=time.time() + 300),
        minted(metadata={"n": 1}),
    ]:
        refused = await dial(server, token)
        assert refused.status == 401 and "expired" not in await refused.text(), token
    assert not server.calls


@pytest.mark.filterwarnings("ignore:The HMAC key")
async def test_a_backend_can_sign_with_a_short_key_too(light, dial):
    token = minted("k", iat=int(time.time()) + 5)
    assert (await dial(await light(api_key="k"), token)).status == 201


async def test_asking_for_a_token(light, http):
    url = (await light(api_key=KEY)).url + "/v1/tokens"
    for body, life in [(b"", 600), (b'{"expires_in": 86400}', 86_400)]:
        before = int(time.time())
        made = await (await http.post(url, data=body, headers=bearer(KEY))).json()
        claims = jwt.decode(made["token"], KEY, ["HS256"], audience="offhook")
        assert before + life <= made["expires_at"] == claims["exp"] <= time.time() + life
    for body, named in [
        ({"expires_in": 0}, "expires_in"),
        ({"expires_in": 86_401}, "expires_in"),
        ({"metadata": {"n": 1}}, "metadata.n"),
        ({"metadata": {"n": "x" * 4096}}, "4,096"),
        ({"calls": 0}, "calls"),
        ({"calls": 101}, "calls"),
        ({"scope": "all"}, "scope"),
        ([], "the body"),
    ]:
        refused = await http.post(url, json=body, headers=bearer(KEY))
        assert refused.status == 400 and named in await refused.text()


async def test_a_client_secret_carries_its_session_to_another_node(light, http):
    one, other = await light(None, api_key=KEY), await light(None, api_key=KEY)

    async def make(length):
        text = "".join(random.Random(0).choices(string.ascii_letters, k=length))
        url = one.url + "/v1/realtime/client_secrets?user=7"
        body = {"session": {"instructions": text}}
        return text, await (await http.post(url, json=body, headers=bearer(KEY))).json()

    text, made = await make(49_000)
    assert len(made["value"]) > 46_000
    protocols = ["realtime", f"openai-insecure-api-key.{made['value']}"]
    async with http.ws_connect(other.url + "/v1/realtime?user=8", protocols=protocols) as socket:
        session = (await socket.receive_json())["session"]
        assert session["instructions"] == text
        assert other.calls[session["id"]].call.metadata == {"user": "7"}
    assert "shorten its instructions" in (await make(60_000))[1]["error"]["message"]


@pytest.mark.parametrize("origin", ["https://a.example", "null", "http://127.0.0.1:1", ""])
async def test_another_sites_page_can_use_no_route_of_a_keyless_server(light, http, origin):
    server = await light()
    headers = {"Origin": origin, "Content-Type": "text/plain"}
    for (method, path), status in (await walk(http, server, headers)).items():
        assert status == (200 if path in OPEN else 403), (method, path)
    for path in ("realtime", "audio/speech/stream", "twilio/stream", "telnyx/stream"):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await http.ws_connect(f"{server.url}/v1/{path}", headers={"Origin": origin})
    assert (
        "--allow-origins" in await (await http.get(server.url + "/metrics", headers=headers)).text()
    )


async def test_a_keyless_server_answers_only_to_its_own_names(light, http):
    server = await light(
        public_without_key=True,
        allow_hosts="Box.lan, b.example:8443",
        public_url="https://c.example/agent",
        allow_origins="https://d.example",
    )

    async def get(host, origin=None, to=server, **headers):
        headers |= {"Host": host, **({"Origin": origin} if origin else {})}
        return await http.get(to.url + "/v1/calls", headers=headers)

    rebound = {"Host": "a.example:8000", "Origin": "http://a.example:8000"}
    assert set((await walk(http, server, rebound)).values()) == {403}
    for host in ("a.example", "localhost.a.example", "127.0.0.1.a.example", "xbox.lan"):
        refused = await get(host)
        assert refused.status == 403 and "--allow-hosts" in await refused.text()
    for host in ("localhost:1", "a.localhost", "127.0.0.1", "[::1]:80", "BOX.lan:9", "c.example"):
        assert (await get(host)).ok and (await get(host, f"https://{host}")).ok, host
    for origin in ("https://b.example:8443", "https://c.example", "https://d.example"):
        assert (await get("127.0.0.1", origin)).ok  # as from a proxy that rewrites Host
    assert (await get("a.example", "null", await light(api_key=KEY), **bearer(KEY))).ok


@pytest.mark.parametrize(
    "settings",
    [
        {"host": "0.0.0.0"},
        {"host": "::"},
        {"host": "box.lan"},
        {"audiosocket_host": "0.0.0.0", "audiosocket_port": 0},
        {"public_url": "https://a.example"},
        {"allow_hosts": "a.example"},
    ],
)
async def test_a_public_address_needs_a_long_key_before_anything_is_bound_or_loaded(settings):
    for key in (None, "", " \n"):
        server = Server(parrot, Settings(api_key=key, **settings))
        with pytest.raises(OffhookError, match=r"set --api-key, or pass --public-without-key"):
            await server.start(lambda *where: pytest.fail(f"bound {where}"))
        await server.stop()
    for more in ({}, {"public_without_key": True}, {"twilio_auth_token": KEY}):
        with pytest.raises(OffhookError, match="use 32 or more random characters"):
            access.check_exposure(Settings(api_key=KEY[:-1], **settings, **more))
    access.check_exposure(Settings(api_key=KEY, **settings))
    access.check_exposure(Settings(public_without_key=True, **settings))


@pytest.mark.parametrize("entry", ["*", "a.example/app", "*.a.example", "https://a.example/app"])
@pytest.mark.parametrize("name", ["allow_origins", "allow_hosts"])
async def test_an_entry_that_could_match_nothing_is_refused(light, name, entry):
    with pytest.raises(OffhookError, match=f"--{name.replace('_', '-')} takes entries such as"):
        await light(**{name: entry})
