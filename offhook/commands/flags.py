"""Settings as a command's flags."""

import argparse
from collections.abc import Iterable
from functools import partial

from offhook.core.settings import Settings, flag


def add_settings(parser: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        field = Settings.model_fields[name]
        default, text = field.default, str(field.description).replace("%", "%%")
        add = partial(parser.add_argument, dest=name, default=argparse.SUPPRESS)
        if isinstance(default, bool):  # a switch has only the flag that changes it
            add(flag("no_" * default + name), action="store_const", const=not default, help=text)
        else:
            shown = f" [{str(default).removesuffix('.0')}]" if default else ""
            value = "seconds" if text.startswith("Seconds") else name.rpartition("_")[2]
            value = "provider:model" if name in ("stt", "llm", "tts", "speech_model") else value
            add(flag(name), metavar=value.upper(), help=text + shown)


def add_parameters(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--param", type=_parameter, action="append", default=[], metavar="NAME=VALUE", help=help
    )


def _parameter(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value
