"""`offhook new`."""

import re

import pytest

from offhook.commands.main import main
from offhook.core.settings import Settings
from tests.support.commands import python

FILES = [".env.example", ".gitignore", "agent.py", "conftest.py", "test_agent.py"]


async def test_the_new_agent_passes_its_test_with_no_plugins(tmp_path, capsys):
    folder = tmp_path / "my shop"
    assert main(["new", str(folder)]) == 0
    assert sorted(each.name for each in folder.iterdir()) == FILES
    assert f"cd '{folder}'" in capsys.readouterr().out
    (folder / ".env").write_text("CALENDAR_KEY=abc")
    with (folder / "agent.py").open("a") as agent:
        agent.write("import os\nKEY = os.environ['CALENDAR_KEY']\n")
    done = await python(folder, "-P", "-m", "pytest", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert done.status == 0 and "1 passed in" in done.out, done.out


def test_its_example_settings_exist_and_its_keys_stay_out_of_git(tmp_path):
    assert main(["new", str(tmp_path)]) == 0
    names = re.findall(r"OFFHOOK_(\w+)", (tmp_path / ".env.example").read_text())
    assert names and {name.lower() for name in names} <= Settings.model_fields.keys()
    assert ".env" in (tmp_path / ".gitignore").read_text().split()


@pytest.mark.parametrize("name", FILES)
def test_nothing_is_written_if_a_file_exists(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["new", str(tmp_path)]) == 1
    assert f"{name} already exists" in capsys.readouterr().err
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "cause"), [("", "empty"), ("file", "is a file"), ("file/shop", "cannot write in")]
)
def test_a_bad_folder_gets_one_line(tmp_path, capsys, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["new", name]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
