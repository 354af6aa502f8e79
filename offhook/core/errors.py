"""Errors that are meant for people to read, and how much of one each reader may see."""

from dataclasses import dataclass


class OffhookError(Exception):
    """A failure whose message, one line, names the cause.

    It is shown without a traceback.

    The message may quote anyone, so a log shows it only with --log-content. Raise a
    `BackendError`, or within offhook any `Failure`, where an operator should always see the cause.
    """


class Failure(OffhookError):
    """An error in three parts, each for its own readers. `str()` joins them all.

    Everyone sees `summary`, so it holds only fixed words, counts and names from the program or its
    settings. Logs also show `where`, an address. Whatever came from a caller, a model, a carrier,
    a service or a library goes in `detail`, which a log shows only with --log-content.
    """

    def __init__(self, summary: str, detail: str = "", where: str = "") -> None:
        self.summary, self.detail, self.where = summary, detail, where
        super().__init__(f"{own_words(self)}: {detail}" if detail else own_words(self))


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


def own_words(error: BaseException) -> str:
    """The cause as a log shows it by default, with nothing that anyone said."""
    if not isinstance(error, Failure):
        return type(error).__name__
    return f"{error.summary} at {error.where}" if error.where else error.summary


def for_client(who: str, error: BaseException, debug_errors: bool = False) -> str:
    """What a client is told when `who` fails. Only a `debug_errors` server tells it everything."""
    if debug_errors:
        known = isinstance(error, OffhookError)
        return describe(error) if known else f"{who} failed: {describe(error)}"
    return error.summary if isinstance(error, Failure) else f"{who} failed"


@dataclass(frozen=True, repr=False)
class Private:
    """An argument of a log line that may hold a caller's words or numbers."""

    value: object

    def __repr__(self) -> str:
        return "[shown with --log-content]"
