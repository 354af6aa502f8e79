"""Errors that are meant for people to read, and how much of one each reader may see."""

import re
import traceback

_FOREIGN = re.compile(r"""(:\s|(?<!\w)b?['"]).*""")
_ADDRESS = re.compile(r" at \S+:\d+\b")


class OffhookError(Exception):
    """A failure whose message, one line, names the cause. It is shown without a traceback.

    Words that come from a caller, a model or a service go after a colon or in quotes. The message
    is cut there for a log or a client.
    """


class BackendError(OffhookError):
    """A model or a remote service failed, stalled or answered nonsense."""


def describe(error: BaseException) -> str:
    """One line that names the cause, whatever it may quote."""
    text = " ".join(str(error).split())[:500]
    if isinstance(error, OffhookError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def own_words(error: BaseException) -> str:
    """As much of the cause as this package wrote itself, which holds nothing that was said."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    raised_in = frames[-1].f_globals.get("__name__", "") if frames else "offhook."
    if isinstance(error, OffhookError) and raised_in.startswith("offhook."):
        return _FOREIGN.sub("", describe(error)).strip()
    return type(error).__name__


def for_client(who: str, error: BaseException, candid: bool = False) -> str:
    """What a client is told when `who` fails. Only a `candid` server tells it everything."""
    known = isinstance(error, OffhookError)
    if candid:
        return describe(error) if known else f"{who} failed: {describe(error)}"
    words = own_words(error)
    return f"{who} failed" if words == type(error).__name__ else _ADDRESS.sub("", words)
