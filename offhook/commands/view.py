"""`offhook view`: call records in a browser."""

import argparse
from pathlib import Path

from offhook.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a record, or the folder given to --record-dir")
    parser.add_argument(
        "--port", type=int, default=0, dest="view_port", metavar="PORT", help="else a free one"
    )


def run(options: argparse.Namespace, settings: Settings) -> None:
    from offhook.records.viewer import view

    view(options.path, options.view_port)
