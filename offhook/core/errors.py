"""Errors that are meant for people to read, and how much of one each reader may see."""

import re
import sys
from dataclasses import dataclass
from typing import Any, Self

_FOREIGN = re.compile(r"""(:\s|(?<!\w)b?['"]).*""")
_INTERNAL = re.compile(r"( at \S+:\d+\b| \().*")


class OffhookError(Exception):
    """A failure whose message, one line, names the cause. It is shown without a traceback.

    Words that come from a caller, a model or a service go after a colon or in quotes. The message
    is cut there for a log, and for a client also at an address or a bracket.
    """

    _made_in: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        error = super().__new__(cls, *args)
        error._made_in = sys._getframe(1).f_globals.get("__name__", "")
        return error


class Failure(OffhookError):
    """An error in three parts, each for its own readers. `str()` joins them all.

    Everyone sees `summary`, so it holds only fixed words, counts and names from the program or its
    settings. Logs also show `where`, an address. Whatever came from a caller, a model, a carrier,
    a service or a library goes in `detail`, which a log shows only with --log-content.
    """

    def __init__(self, summary: str, detail: str = "", where: str = "") -> None:
        self.summary, self.detail, self.where = summary, detail, where
        super().__init__(f"{self.for_log}: {detail}" if detail else self.for_log)

    @property
    def for_log(self) -> str:
        return f"{self.summary} at {self.where}" if self.where else self.summary


class BackendError(Failure):
    """A model or a remote service failed, stalled or answered nonsense."""


def describe(error: BaseException) -> str:
    """One line that names the cause, whatever it may quote."""
    text = " ".join(str(error).split())[:500]
    if isinstance(error, OffhookError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def first_line(error: BaseException) -> str:
    """Of a library's error, which may go on for pages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_ours(error: BaseException) -> bool:
    """Whether this package wrote the message. An agent may raise an `OffhookError` too."""
    if isinstance(error, Failure):
        return True
    return isinstance(error, OffhookError) and error._made_in.startswith("offhook.")


def own_words(error: BaseException) -> str:
    """The cause as a log shows it by default, with nothing that anyone said."""
    if isinstance(error, Failure):
        return _FOREIGN.sub("", error.for_log).strip()
    return _FOREIGN.sub("", describe(error)).strip() if is_ours(error) else type(error).__name__


def for_client(who: str, error: BaseException, debug_errors: bool = False) -> str:
    """What a client is told when `who` fails. Only a `debug_errors` server tells it everything."""
    if debug_errors:
        known = isinstance(error, OffhookError)
        return describe(error) if known else f"{who} failed: {describe(error)}"
    if isinstance(error, Failure):
        return _INTERNAL.sub("", _FOREIGN.sub("", error.summary).strip())
    return _INTERNAL.sub("", own_words(error)) if is_ours(error) else f"{who} failed"


@dataclass(frozen=True, repr=False)
class Private:
    """An argument of a log line that may hold a caller's words or numbers."""

    value: object

    def __repr__(self) -> str:
        return "[shown with --log-content]"
