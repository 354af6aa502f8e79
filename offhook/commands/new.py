"""`offhook new`: a folder with a small agent and its test."""

import argparse
import os
import shlex
from importlib.resources import files
from pathlib import Path

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

_FILES = ("agent.py", "test_agent.py", "conftest.py", ".env.example", ".gitignore")
_NEXT = """\
  pytest                                # run its test
  offhook chat agent.py:app             # type to it
  offhook serve agent.py:app --reload   # call it from a browser"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a small agent and its test. No file is ever overwritten."
    parser.add_argument("name", metavar="NAME", help="the folder, which is made if need be")


def run(options: argparse.Namespace, settings: Settings) -> None:
    if not options.name.strip():
        raise OffhookError("the folder's name is empty")
    folder = Path(os.path.expanduser(options.name))
    for name in _FILES:
        if os.path.lexists(folder / name):
            raise OffhookError(f"{folder / name} already exists, so nothing was written")
    if os.path.isfile(folder):
        raise OffhookError(f"{folder} is a file, not a folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            template = files("offhook.commands") / "templates" / f"{name.lstrip('.')}.txt"
            with (folder / name).open("xb") as file:
                file.write(template.read_bytes())
    except OSError as error:
        raise OffhookError(f"cannot write in {folder}: {error.strerror}") from None
    print(f"Wrote {', '.join(_FILES)}. Next:\n")
    if not folder.samefile("."):
        print(f"  cd {shlex.quote(str(folder))}")
    print(_NEXT)
