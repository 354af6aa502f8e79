"""The `offhook` command. Each subcommand is a module, which imports what it needs when it runs."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from offhook.commands import call, chat, dial, doctor, engines, evaluate, new, say, serve, view
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings
from offhook.engines import progress
from offhook.server import env_file

_COMMANDS = {
    "new": (new, "write a small agent and its test"),
    "serve": (serve, "serve calls"),
    "chat": (chat, "talk to an agent by text"),
    "eval": (evaluate, "run scenarios against an agent"),
    "say": (say, "synthesize text to a file"),
    "call": (call, "call a server and play clips as turns"),
    "dial": (dial, "have a running server call a number"),
    "view": (view, "look at call records in a browser"),
    "engines": (engines, "list the engines that are installed"),
    "doctor": (doctor, "try each configured engine once"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # or a new flag could break a script

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a transcript's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("offhook").setLevel(logging.ERROR)
    if sys.stderr.isatty():
        progress.show_without_a_log()
    try:
        env_file.load()
        given = {
            name: value for name, value in vars(options).items() if name in Settings.model_fields
        }
        return options.run(options, Settings.checked(**given)) or 0
    except OffhookError as error:
        print(f"offhook: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="offhook", description="A real-time duplex voice agent runtime.")
    parser.add_argument("--version", action="version", version=version("offhook"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (command, summary) in _COMMANDS.items():
        own = commands.add_parser(name, help=summary)
        command.add_arguments(own)
        own.set_defaults(run=command.run)
    return parser
