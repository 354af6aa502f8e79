"""The server's log: each line names its call, and none holds a secret or what a caller said.

Records are cleaned as they are made, so an application's own handlers get clean ones too.
"""

import json
import logging
import re
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from aiohttp.http import HttpProcessingError
from pydantic import SecretStr

from offhook.core.errors import Failure, OffhookError, Private, own_words
from offhook.core.observer import current_call
from offhook.core.settings import Settings

_WITHHELD = str(Private(None))
# These put the values of arguments, requests and exceptions into their messages.
_LIBRARIES = re.compile(
    r"(asyncio|aiohttp\.(server|web|websocket)|aiortc|mcp|livekit|pocket_tts)(\.|$)"
)
_SERVING_CALLS = re.compile(r"(offhook|aiortc|mcp|livekit|pocket_tts)(\.|$)")
_RISKY = re.compile(f"{_LIBRARIES.pattern}|{_SERVING_CALLS.pattern}")
_ALL = re.compile("")
# How the commonest of the libraries' messages begin, up to where a value may follow.
_OPENINGS = re.compile(
    r"(Task|Future) exception was never retrieved|Exception in callback|Task was destroyed"
    r"|Unclosed (client session|connector|connection|response)|Fatal( read| write)? error"
    r"|socket\.accept\(\) out of system resource|Unhandled exception"
    r"|Error handling request( from [\da-f.:]+$)?"
)
_CREDENTIALS = (
    r"(?<=://)[^\s/@]+(?=@)",
    r"""(?<=[\w/]\?)[\w.-]+=[^\s'"]*""",
    r"(?:(?<=Bearer )|(?<=Basic ))[\w.~+/=-]{8,}",
    r"\b(?:eyJ|ek_)[\w.-]{16,}",  # our tokens
)
_LONGEST = 4000  # characters of a message
_MOST_CAUSES = 8


def configure(settings: Settings) -> None:
    """Where the application has set logging up, its handlers, formats and levels stay."""
    root = logging.getLogger()
    if not logging.getLogger("offhook").hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter(settings.log_format == "json"))
        root.addHandler(handler)
        logging.getLogger("offhook").setLevel(logging.INFO)
        logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # or a line for each lost span
        logging.captureWarnings(True)
    ours = any(isinstance(handler.formatter, _Formatter) for handler in root.handlers)
    if isinstance(earlier := logging.getLogRecordFactory(), _Cleaner):
        earlier.retired = True
    logging.setLogRecordFactory(_Cleaner(settings, _ALL if ours else _RISKY))


@contextmanager
def redacting(settings: Settings) -> Iterator[None]:
    """For a server inside another application, whose logging is otherwise left as it is."""
    cleaner = _Cleaner(settings, _SERVING_CALLS)
    logging.setLogRecordFactory(cleaner)
    try:
        yield
    finally:
        cleaner.retired = True  # another may have been set over it
        logging.setLogRecordFactory(_record_factory())


def _record_factory() -> Callable[..., logging.LogRecord]:
    make = logging.getLogRecordFactory()
    while isinstance(make, _Cleaner) and make.retired:
        make = make.make
    return make


class _Cleaner:
    """Gives every record its call's id, and cleans those of the loggers that `cleans` matches."""

    def __init__(self, settings: Settings, cleans: re.Pattern[str]) -> None:
        self.make = _record_factory()
        self.retired = False
        self._content = settings.log_content
        self._cleans = cleans
        self._secrets = _secrets(settings)

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.make(*args, **kwargs)
        record.offhook_call = call.id if (call := current_call.get()) else ""
        if not self.retired and self._cleans.match(record.name or ""):
            self._clean(record)
        return record

    def _clean(self, record: logging.LogRecord) -> None:
        try:
            if _LIBRARIES.match(record.name or "") and not self._content:
                message = _without_values(record)
            else:
                if isinstance(record.args, tuple):
                    record.args = tuple(map(self._argument, record.args))
                record.msg = self._argument(record.msg)
                message = record.getMessage()
        except Exception:  # logging would print the arguments
            message = f"{record.name} logged arguments that do not fit, in {record.funcName}"
        if error := record.exc_info and record.exc_info[1]:
            message += f": {self._cause(error)}"
            if not isinstance(error, Failure | HttpProcessingError):
                record.exc_text = self._mask(self._trace(error))
        record.msg, record.args, record.exc_info = self._mask(message)[:_LONGEST], (), None

    def _argument(self, value: object) -> object:
        if isinstance(value, Private) and self._content:
            return value.value
        return self._cause(value) if isinstance(value, BaseException) else value

    def _cause(self, error: BaseException) -> str:
        name = type(error).__name__
        if isinstance(error, HttpProcessingError):  # it quotes the request, key and all
            return name
        text = " ".join(str(error).split())
        whole = text if isinstance(error, OffhookError) else f"{name}: {text}" if text else name
        if self._content:
            return self._mask(whole)[:_LONGEST]
        words = own_words(error)
        return words if words == whole else f"{words}: {_WITHHELD}"

    def _trace(self, error: BaseException) -> str:
        """The frames of an error, and of those behind it or in it."""
        errors, parts = [error], []
        for each in errors:
            frames = "".join(traceback.format_tb(each.__traceback__))
            parts.append(f"{_printable(self._cause(each))}\n{frames}")
            behind = each.__cause__ if each.__suppress_context__ else each.__context__
            for other in (behind, *(each.exceptions if isinstance(each, ExceptionGroup) else ())):
                if other and other not in errors and len(errors) < _MOST_CAUSES:
                    errors.append(other)
        return "from ".join(parts).rstrip()

    def _mask(self, text: str) -> str:
        return self._secrets.sub("***", text)


def _secrets(settings: Settings) -> re.Pattern[str]:
    """Matches the server's own keys, and whatever looks like a credential."""
    values = dict(settings).values()
    keys = [value for value in values if isinstance(value, SecretStr)]
    headers = [header for value in values if isinstance(value, dict) for header in value.values()]
    # A header may hold a key, but a short one is more likely a version or a flag.
    keys += [header for header in headers if isinstance(header, SecretStr) and len(header) >= 8]
    texts = sorted({key.get_secret_value().strip() for key in keys} - {""}, key=len, reverse=True)
    known = [re.escape(t) if len(t) >= 8 else rf"(?<!\w){re.escape(t)}(?!\w)" for t in texts]
    return re.compile("|".join([*_CREDENTIALS, *known]))


def _without_values(record: logging.LogRecord) -> str:
    """A library's message. One with no arguments may have had its values written into it."""
    if opening := _OPENINGS.match(record.getMessage()):
        return opening[0]
    if not (record.args and isinstance(record.args, tuple)):
        return f"{record.name}, in {record.funcName}: {_WITHHELD}"
    args = tuple(each if isinstance(each, int | float) else Private(each) for each in record.args)
    return (str(record.msg) % args).partition("\n")[0]  # aiortc puts tracebacks in its format


class _Formatter(logging.Formatter):
    """Only a record starts a line at the margin, so no text can pass for another record."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "call": getattr(record, "offhook_call", ""),
            "message": record.getMessage(),
        }
        trace = "\n".join(filter(None, (record.exc_text, record.stack_info)))
        if self._as_json:
            return json.dumps({k: v for k, v in (fields | {"traceback": trace}).items() if v})
        line = _printable(" ".join(v for k, v in fields.items() if v and k != "logger"))
        return f"{line}\n{textwrap.indent(trace, '    ')}" if trace else line


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
