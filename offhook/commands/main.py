"""The `offhook` command. Each subcommand imports only what it needs."""

import argparse
import asyncio
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from offhook.core.errors import OffhookError, describe
from offhook.core.settings import GROUPS, Settings, flag, secret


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
    try:
        given = {
            name: value for name, value in vars(options).items() if name in Settings.model_fields
        }
        status: int = options.run(options, Settings.checked(**given))
    except OffhookError as error:
        print(f"offhook: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _serve(options: argparse.Namespace, settings: Settings) -> int:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server has its own
    if settings.nodes:
        from offhook.cluster import nodes

        nodes.run(options.agent, settings)
    else:
        from offhook.server import run

        run.run(run.load(options.agent, settings))
    return 0


def _say(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.commands.say import say

    logging.getLogger("offhook.tts.remote").setLevel(logging.WARNING)  # such as an unknown rate
    piped = options.text == "-"
    # Python hands over an argument's undecodable bytes as surrogates.
    data = sys.stdin.buffer.read() if piped else options.text.encode(errors="surrogateescape")
    asyncio.run(say(_decoded(data), options.output, settings))
    return 0


def _decoded(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        fault = f"line {line} has the byte 0x{error.object[error.start]:02X}"
        raise OffhookError(f"the text is not UTF-8: {fault}; save it as UTF-8") from None
    if "\0" in text:
        raise OffhookError("the text is not UTF-8: it has NUL bytes, like UTF-16; save it as UTF-8")
    return text


def _call(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.client.clips import run

    phone = None
    if options.carrier:
        from offhook.client.carriers import CALLERS

        phone = partial(CALLERS[options.carrier], settings=settings, parameters=dict(options.param))
    elif options.param:
        raise OffhookError("--param is for a phone call, so it needs --as")
    return asyncio.run(
        run(options.url, options.clips, options.calls, secret(settings.api_key), phone)
    )


def _view(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.records.viewer import view

    view(options.path, options.view_port)
    return 0


def _parameter(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="offhook", description="A real-time duplex voice agent runtime.")
    parser.add_argument("--version", action="version", version=version("offhook"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    serve = commands.add_parser(
        "serve",
        help="serve calls",
        usage="%(prog)s [agent] [flags]",
        description="Serve calls. Each flag is also a variable: --max-calls is OFFHOOK_MAX_CALLS.",
    )
    serve.add_argument("agent", nargs="?", help="FILE.py:NAME or MODULE:NAME; else the default")
    group: argparse._ActionsContainer = serve
    for name in Settings.model_fields:
        group = serve.add_argument_group(GROUPS[name]) if name in GROUPS else group
        _add_settings(group, [name])
    serve.set_defaults(run=_serve)

    say = commands.add_parser("say", help="synthesize text to a file")
    say.add_argument("text", help="what to say, or - to read UTF-8 from standard input")
    say.add_argument("-o", "--output", type=Path, required=True, help="a .wav, .mp3, .flac... file")
    remote = [name for name in Settings.model_fields if name.startswith("tts_")]
    _add_settings(say, ["voice", "language", "device", "threads", *remote, "stall_timeout"])
    say.set_defaults(run=_say)

    call = commands.add_parser("call", help="call a server and play clips as turns")
    call.add_argument("url", help="the server, such as http://127.0.0.1:8000")
    call.add_argument("clips", nargs="+", type=Path, metavar="CLIP", help="an audio file")
    call.add_argument("--calls", type=int, default=1, metavar="N", help="calls at once, for load")
    carriers = ("twilio", "telnyx", "asterisk")
    call.add_argument("--as", dest="carrier", choices=carriers, help="play this carrier's part")
    call.add_argument(
        "--param",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="with --as: from, to, or a custom parameter",
    )
    keys = ["api_key", "public_url", "twilio_auth_token", "telnyx_stream_token"]
    theirs = call.add_argument_group("the server's own flags, with the values that it was given")
    _add_settings(theirs, [*keys, "telnyx_format", "audiosocket_port", "audiosocket_format"])
    call.set_defaults(run=_call)

    view = commands.add_parser("view", help="look at call records in a browser")
    view.add_argument("path", type=Path, help="a record, or the folder given to --record-dir")
    view.add_argument(
        "--port", type=int, default=0, dest="view_port", metavar="PORT", help="else a free one"
    )
    view.set_defaults(run=_view)
    return parser


def _add_settings(parser: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        field = Settings.model_fields[name]
        default, text = field.default, str(field.description).replace("%", "%%")
        add = partial(parser.add_argument, dest=name, default=argparse.SUPPRESS)
        if isinstance(default, bool):  # a switch has only the flag that changes it
            add(flag("no_" * default + name), action="store_const", const=not default, help=text)
        else:
            shown = f" [{str(default).removesuffix('.0')}]" if default else ""
            value = "seconds" if text.startswith("Seconds") else name.rpartition("_")[2]
            add(flag(name), metavar=value.upper(), help=text + shown)
