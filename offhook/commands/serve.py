"""`offhook serve`: one server, or several nodes."""

import argparse
import signal
import sys
import threading

from offhook.commands.flags import add_settings
from offhook.core.settings import GROUPS, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [agent] [flags]"
    parser.description = (
        "Serve calls. Each flag is also a variable: --max-calls is OFFHOOK_MAX_CALLS."
    )
    parser.add_argument("agent", nargs="?", help="FILE.py:NAME or MODULE:NAME; else the default")
    group: argparse._ActionsContainer = parser
    for name in Settings.model_fields:
        group = parser.add_argument_group(GROUPS[name]) if name in GROUPS else group
        add_settings(group, [name])


def run(options: argparse.Namespace, settings: Settings) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server has its own
    from offhook.cluster import layout

    if layout.count(settings):
        from offhook.cluster import nodes

        nodes.run(options.agent, settings)
    else:
        from offhook.server import process

        process.run(process.load_server(options.agent, settings))
