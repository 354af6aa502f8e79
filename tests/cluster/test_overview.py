"""Under `--nodes`, the call list and the metrics describe every node."""

import shutil
import signal
import subprocess
from contextlib import AsyncExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import AUTH, cluster, needs_haproxy
from tests.support.cluster import speech_url as speech_url

pytestmark = needs_haproxy


def by_node(text, name):
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    return {each.labels.get("node"): each.value for each in samples if each.name == name}


async def test_they_cover_draining_nodes_and_own_up_to_a_silent_one(tmp_path, speech_url, http):
    async def get(path, status=200, headers=AUTH):
        response = await http.get(nodes.url + path, headers=headers)
        assert response.status == status
        return response

    async def listed():
        return sorted(call["id"] for call in (await (await get("/v1/calls")).json())["data"])

    site = "https://a.example"
    async with (
        cluster(tmp_path, speech_url, "--allow-origins", site) as nodes,
        AsyncExitStack() as stack,
    ):
        calls = await nodes.call_each(stack)
        ids = [caller.location.rpartition("/")[2] for caller in calls.values()]
        assert await listed() == await listed() == ids
        for path in ("/v1/calls", "/metrics"):
            assert (await get(path, 401, {})).headers["WWW-Authenticate"] == "Bearer"
            shared = await get(path + "?node=", headers=AUTH | {"Origin": site})
            assert shared.headers["Access-Control-Allow-Origin"] == site
            assert (await http.head(nodes.url + path, headers=AUTH)).status == 200
        own = await (await get("/metrics?node=n1")).text()
        assert by_node(own, "offhook_calls") == {None: 1}

        nodes.process.send_signal(signal.SIGHUP)
        await nodes.logs("draining")
        text = await (await get("/metrics")).text()
        for name in ("offhook_calls", "offhook_calls_started_total"):
            assert by_node(text, name).items() >= {("n1", 1), ("n2", 1), ("n3", 0)}
        assert await listed() == ids

        nodes.node("n2").suspend()
        assert "n2 did not answer" in await (await get("/v1/calls", 503)).text()
        up = by_node(await (await get("/metrics")).text(), "offhook_node_up")
        assert (up["n1"], up["n2"]) == (1, 0)
        nodes.node("n2").kill()
        assert await listed() == ids[:1]

        await nodes.logs("n3 is ready")
        nodes.agent.write_text("1 / 0")
        nodes.node("n3").kill()
        await nodes.logs("n3 cannot start")
        assert by_node(await (await get("/metrics")).text(), "offhook_node_up")["n3"] == 0


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
async def test_prometheus_finds_no_fault_in_the_merged_metrics(tmp_path, speech_url, http):
    async with cluster(tmp_path, speech_url) as nodes:
        text = await (await http.get(nodes.url + "/metrics", headers=AUTH)).text()
    assert by_node(text, "offhook_event_loop_lag_seconds_count").keys() == {"n1", "n2"}
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
