"""The server's log: each line names its call, and none holds a secret or what a caller said.

Records are cleaned as they are made, so an application's own handlers get clean ones too.
"""

import json
import logging
import re
import textwrap
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from aiohttp.http import HttpProcessingError
from pydantic import SecretStr

from offhook.core.errors import OffhookError, Private, is_ours, own_words
from offhook.core.observer import current_call
from offhook.core.settings import Settings

_WITHHELD = str(Private(None))
# These put the values of arguments, requests and exceptions into their messages.
_LIBRARIES = re.compile(r"(asyncio|aiohttp\.(server|web|websocket)|aiortc|mcp)(\.|$)")
_VALUES = re.compile(r"""(\n|: |\((?!client\)|server\))|['"{<]).*""", re.DOTALL)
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
        handler.setFormatter(_Lines(settings.log_format == "json"))
        root.addHandler(handler)
        logging.getLogger("offhook").setLevel(logging.INFO)
        logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # or a line for each lost span
        logging.captureWarnings(True)
    ours = any(isinstance(handler.formatter, _Lines) for handler in root.handlers)
    make = logging.getLogRecordFactory()
    make = make.make if isinstance(make, _Cleaner) else make
    logging.setLogRecordFactory(_Cleaner(make, settings, everything=ours))


class _Cleaner:
    """Unless it cleans `everything`, an application's own records only gain the call's id."""

    def __init__(
        self, make: Callable[..., logging.LogRecord], settings: Settings, everything: bool
    ) -> None:
        self.make = make
        self._content = settings.log_content
        self._everything = everything
        keys = {value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)}
        headers = (
            (settings.llm_headers or {}).values(),
            (settings.llm_fallback_headers or {}).values(),
        )
        # A header may hold a key, but a short one is more likely a version or a flag.
        keys |= {value.get_secret_value() for value in chain(*headers) if len(value) >= 8}
        known = [
            re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
            for key in sorted(filter(None, map(str.strip, keys)), key=len, reverse=True)
        ]
        self._secrets = re.compile("|".join([*_CREDENTIALS, *known]))

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.make(*args, **kwargs)
        call, name = current_call.get(), record.name or ""
        record.offhook_call = call.id if call else ""
        library = bool(_LIBRARIES.match(name))
        if self._everything or library or name.partition(".")[0] == "offhook":
            self._clean(record, library)
        return record

    def _clean(self, record: logging.LogRecord, library: bool) -> None:
        if isinstance(record.args, tuple):
            record.args = tuple(map(self._argument, record.args))
        record.msg = self._argument(record.msg)
        try:
            message = record.getMessage()
        except Exception:  # logging would print the arguments
            message = f"{record.msg} (its arguments do not fit)"
        if library and not self._content:
            message = _VALUES.sub("", message)
        if error := record.exc_info and record.exc_info[1]:
            message += f": {self._cause(error)}"
            if not (is_ours(error) or isinstance(error, HttpProcessingError)):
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


class _Lines(logging.Formatter):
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
