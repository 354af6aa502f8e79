"""Errors that are meant for people to read."""


class OffhookError(Exception):
    """A failure whose message, one line, names the cause. It is shown without a traceback."""


class BackendError(OffhookError):
    """A model or a remote service failed, stalled or answered nonsense."""
