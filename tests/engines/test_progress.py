"""What a first run says while it waits."""

import hashlib
import logging

from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.engines import hub
from tests.support.commands import python

FETCH = """
from offhook.engines import hub, progress
progress.show_without_a_log()
hub.fetch("some/model", "config.json"), hub.fetch("some/model", "weights.bin")
"""


async def test_a_large_download_is_logged_where_there_is_no_terminal(tmp_path):
    async def file(request):
        body = bytes(6_000_000 if request.match_info["name"] == "weights.bin" else 10)
        headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}
        return web.Response(body=body, headers=headers)

    (app := web.Application()).router.add_get("/some/model/resolve/{revision}/{name}", file)
    async with TestServer(app) as server:
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.port}", "HF_HOME": str(tmp_path)}
        variables |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        first = await python(tmp_path, "-c", FETCH, **variables)
        again = await python(tmp_path, "-c", FETCH, **variables)
    lines = first.err.splitlines()
    assert lines[0] == "downloading weights.bin of some/model: 0 of 6 MB"
    assert lines[-1] == "downloading weights.bin of some/model: 6 of 6 MB"
    assert again == (0, "", "")


def test_a_conversion_is_announced_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(hub, "conversion", lambda *_: tmp_path / "made")
    caplog.set_level(logging.INFO, "offhook.engines.progress")
    for _ in range(2):
        hub.converted("whisper-int8", "source", lambda folder: None)
    (line,) = caplog.messages
    assert "preparing the whisper model" in line
