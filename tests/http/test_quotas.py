"""What one address may hold."""

import asyncio

import pytest

from offhook.http import connections, quotas
from offhook.http.clients import Client
from offhook.http.errors import Refusal
from tests.support.access import KEY, bearer, dial, issued  # noqa: F401

# ruff: noqa: F811


def via(address):
    return {"X-Forwarded-For": address}


async def test_an_address_has_only_so_many_calls_at_once(light, http, dial):
    server = await light(public_without_key=True, calls_per_address=3)
    async with http.ws_connect(server.url + "/v1/realtime", headers=via("2001:db8::1")):
        same = [via(f"2001:db8::{n}") for n in range(2, 7)]
        answers = await asyncio.gather(*(dial(server, headers=each) for each in same))
        assert sorted(each.status for each in answers) == [201, 201, 429, 429, 429]
        speech = await http.post(server.url + "/v1/audio/speech", json={}, headers=same[0])
        assert speech.status == 429 and "--calls-per-address" in await speech.text()
        assert (await dial(server, headers=via("2001:db8:0:1::1"))).status == 201
        await http.delete(server.url + next(a for a in answers if a.ok).headers["Location"])
        assert (await dial(server, headers=same[0])).status == 201


async def test_tokens_count_but_the_key_this_machine_and_carriers_do_not(light, http, dial):
    server, office = await light(api_key=KEY, calls_per_address=1), via("203.0.113.7")
    first, second = await issued(http, server), await issued(http, server)
    assert [(await dial(server, t, headers=office)).status for t in (first, second)] == [201, 429]
    assert (await dial(server, second, headers=via("203.0.113.8"))).status == 201
    for _ in range(3):
        assert (await dial(server, KEY, headers=office)).status == 201
        assert (await dial(server, await issued(http, server))).status == 201
    server = await light(
        calls_per_address=1, telnyx_stream_token=KEY, telnyx_api_key="k", telnyx_api_url=server.url
    )
    url, proof = server.url + "/v1/telnyx/stream", office | {"x-telnyx-streaming-auth-token": KEY}
    streams = [await http.ws_connect(url, headers=proof) for _ in range(connections.FOR_A_CALL + 1)]
    await asyncio.gather(*(stream.close() for stream in streams))


def test_an_address_starts_calls_only_so_fast():
    now = 0.0
    limits = quotas.Quotas(5, {}, lambda: now)

    def started(address):
        for count in range(100):
            try:
                with limits.slot(Client(False, address), is_call=True):
                    pass
            except Refusal as refusal:
                assert (refusal.status, refusal.retry_after) == (429, 2)
                return count

    assert [started("a"), started("a"), started("b"), started(None)] == [10, 0, 10, None]
    now = 10.0
    assert started("a") == 5


def test_guesses_are_slowed_but_an_outdated_key_is_no_guess():
    now = 0.0
    limits = quotas.Quotas(5, {}, lambda: now)
    for n in range(100):
        limits.guessed("outdated", "the old key")
        limits.guessed("guesser", str(n))
    limits.check_guesses("outdated")
    with pytest.raises(Refusal, match="too many wrong keys"):
        limits.check_guesses("guesser")
    now = 1.0
    limits.check_guesses("guesser")
    limits.guessed("guesser", "another")
    for n in range(quotas.MAX_ADDRESSES):
        with pytest.raises(Refusal):
            limits.check_guesses("guesser")
        limits.guessed(str(n), "wrong")
    limits.check_guesses("guesser")  # forgotten, so that memory is bounded


async def test_a_short_key_cannot_be_guessed_fast_even_from_this_machine(light, http):
    """Any site's page can try keys on a WebSocket to localhost."""
    url, statuses = (await light(api_key="short")).url + "/v1/calls", []
    for n in range(3 * quotas.GUESSES):
        statuses.append((await http.get(url, headers=bearer(f"guess {n}"))).status)
    assert statuses[: quotas.GUESSES] == [401] * quotas.GUESSES and 429 in statuses
