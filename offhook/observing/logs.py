"""The server's log."""

import logging

from offhook.settings import Settings


def configure(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("offhook").setLevel(logging.INFO)
