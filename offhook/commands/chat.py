"""To be written."""

import argparse

from offhook.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace, settings: Settings) -> int:
    raise NotImplementedError
