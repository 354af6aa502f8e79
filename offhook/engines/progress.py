"""Telling a person what a first run is waiting for."""

import io
import logging
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

_INTERVAL = 3.0  # seconds
_SMALL = 5e6  # bytes, below which a download is not worth a line


class LoggedBar(tqdm):  # type: ignore[misc]
    """A download's progress as lines of the log, for where there is no terminal to draw on."""

    def __init__(self, what: str, **options: Any) -> None:
        self._what, self._said = what, ""
        own = {"file": io.StringIO(), "disable": False, "mininterval": _INTERVAL, "miniters": 1}
        super().__init__(**options | own)

    def display(self, *_: object, **__: object) -> None:
        writing = "reconstructing" in self.desc  # the hub's second bar for the same file
        if (total := self.total or 0) >= _SMALL and not writing:
            line = f"downloading {self._what}: {self.n / 1e6:.0f} of {total / 1e6:.0f} MB"
            if line != self._said:
                log.info("%s", line)
            self._said = line


def show_without_a_log() -> None:
    """Print these lines for a command that has not set logging up, as a server does."""
    if not log.handlers:
        log.addHandler(handler := logging.StreamHandler())
        handler.addFilter(lambda _: not logging.getLogger().handlers)
        log.setLevel(logging.INFO)
