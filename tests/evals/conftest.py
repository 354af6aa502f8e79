import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from offhook.commands.evaluate import evaluate
from offhook.commands.main import _parser
from offhook.core.settings import Settings


@dataclass
class Outcome:
    status: int
    printed: str
    folder: Path

    @property
    def scenarios(self):
        return json.loads((self.folder / "results.json").read_text())["scenarios"]

    @property
    def call(self):
        return self.scenarios[0]["calls"][0]

    @property
    def verdicts(self):
        return [check["passed"] for check in self.call["checks"]]

    def lines(self, who):
        return [line for line in self.call["transcript"] if line["who"] == who]

    def said(self, who):
        return [line["text"] for line in self.lines(who)]


@pytest.fixture
def run(tmp_path, capsys):
    """Runs `offhook eval` on a folder, or on this text as a file, with an agent of `agents.py`."""

    async def run(given, *flags, agent="parrot"):
        path, out = given, tmp_path / "out"
        if isinstance(given, str):
            (path := tmp_path / "calls.yaml").write_text(textwrap.dedent(given))
        named = ["--agent", f"{Path(__file__).with_name('agents.py')}:{agent}"] if agent else []
        arguments = ["eval", path, "--out", out, "--greeting", "", *named, *flags]
        options = _parser().parse_args(list(map(str, arguments)))
        own = {key: value for key, value in vars(options).items() if key in Settings.model_fields}
        status = await evaluate(options, Settings.checked(**own))
        return Outcome(status, capsys.readouterr().out, out)

    return run
