"""Providers by name: ours, and those of a distribution that is made of the docs' own snippets."""

import asyncio
import os
import re
import sys
import tomllib
from contextlib import aclosing
from pathlib import Path

import pytest

from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines import registry
from offhook.engines.spec import engine_spec
from offhook.server.engine_loader import Engines

PAGE = (Path(__file__).parents[2] / "docs/engines.md").read_text().split("## Writing an engine")[1]


def snippets(language):
    return "\n\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def install(folder, name, source, entry_points):
    """Lay a distribution out as pip would."""
    (folder / f"{name}.py").write_text(source)
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = [
        line
        for group, entries in entry_points.items()
        for line in (f"[{group}]", *map(" = ".join, entries.items()))
    ]
    (info / "entry_points.txt").write_text("\n".join(lines))


@pytest.fixture
def site(tmp_path, monkeypatch):
    entry_points = tomllib.loads(snippets("toml"))["project"]["entry-points"]
    install(tmp_path, "toy", snippets("python"), entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("toy", None)


async def test_the_docs_engines_pass_the_docs_checks(site):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = await asyncio.create_subprocess_exec(sys.executable, site / "toy.py", env=environment)
    assert await process.wait() == 0


async def test_a_call_runs_on_a_packages_engines(site, serve, say):
    server = await serve(None, Engines(), stt="toy", tts="toy", llm="toy:Ada")
    async with Caller(server.url) as caller:
        await caller.play(await say("Good morning, everyone.", SAMPLE_RATE))
        assert (await caller.next("reply"))["text"] == "I am Ada."
    assert any(packet.audible for packet in caller.packets)


async def test_a_provider_is_imported_only_once_it_is_chosen(site, workers):
    assert "toy" in registry.providers("llm") and "toy" not in sys.modules
    chat = await registry.create(engine_spec(Settings(llm="toy:a:b"), "llm"), workers)
    assert chat.name == "a:b"


async def test_a_packages_engine_can_be_a_fallback(site, unused_tcp_port):
    dead = f"http://127.0.0.1:{unused_tcp_port}/v1"
    async with aclosing(Engines()) as engines:
        await engines.load(Settings(stt="toy", tts="toy", llm=dead, llm_fallback="toy:Spare"))
        reply = [item async for item in engines.chat.stream([{"role": "user", "content": "Hi"}])]
    assert "Spare" in reply


async def test_a_broken_package_spoils_only_its_own_name(site, workers):
    entries = {"broken": "broken:create", "openai": "broken:create"}
    install(site, "broken", "import absent_library", {"offhook.llm": entries})
    assert registry.providers("llm")["openai"].module == "offhook.llm.endpoint"
    with pytest.raises(OffhookError, match=r"--llm: cannot import the provider broken .*absent"):
        await registry.create(engine_spec(Settings(llm="broken"), "llm"), workers)


async def test_an_unknown_provider_stops_the_start_before_anything_loads(site):
    async with aclosing(Engines()) as engines:
        with pytest.raises(OffhookError, match=r"--stt-fallback: unknown .*'wisper'.*toy, whisper"):
            await engines.load(Settings(tts="toy", stt_fallback="wisper"))
    assert "toy" not in sys.modules
