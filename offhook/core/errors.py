"""Errors that are meant for people to read."""


class OffhookError(Exception):
    """A failure whose message, one line, names the cause. It is shown without a traceback."""


class BackendError(OffhookError):
    """A model or a remote service failed, stalled or answered nonsense."""


def describe(error: BaseException) -> str:
    """One line that names the cause."""
    text = " ".join(str(error).split())[:500]
    if isinstance(error, OffhookError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
