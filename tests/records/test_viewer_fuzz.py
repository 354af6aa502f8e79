"""A record that is damaged anywhere is shown as far as it goes, or refused in our own words."""

import json
import shutil
from pathlib import Path

from aiohttp.test_utils import TestClient, TestServer

from offhook.core.errors import OffhookError
from offhook.records.format import TIMELINE
from offhook.records.viewer import Viewer
from tests.support.fuzzing import Outcomes, damaged, rounds

SAMPLE = min(Path(__file__).parent.rglob(TIMELINE))


async def test_a_damaged_timeline(tmp_path, caplog):
    shutil.copytree(SAMPLE.parent, tmp_path / "a")
    lines, viewer, outcomes = SAMPLE.read_bytes().splitlines(), Viewer(tmp_path), Outcomes(caplog)
    requests = [n for n, line in enumerate(lines) if b'"base"' in line]
    async with TestClient(TestServer(viewer.app)) as client:
        for chance in rounds(150):
            at = chance.choice([0, -1, chance.randrange(len(lines)), *requests[:2]]) % len(lines)
            line = damaged(chance, json.loads(lines[at]))
            (tmp_path / "a" / TIMELINE).write_bytes(
                b"\n".join([*lines[:at], line, *lines[at + 1 :], b""])
            )
            with outcomes.of(line):
                for part in ("?q=a", f"/a/event?at={at}", "/a/test?agent=a:b", "/a/events"):
                    async with client.get(f"{viewer.root}records{part}") as response:
                        assert response.status in (200, 422)
                        body = await response.text()
                if error := json.loads(body).get("error"):
                    raise OffhookError(error)
    outcomes.check_both()
