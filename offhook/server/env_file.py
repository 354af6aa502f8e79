"""Variables from `.env` in the working folder."""

import difflib
import os
import sys

from dotenv import load_dotenv

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

_PREFIX = "OFFHOOK_"
_KNOWN = (*Settings.model_fields, "url")  # the last is the server that `dial` asks


def load() -> None:
    """They join the environment, where vendors' clients and the agent look. Real ones win."""
    before = set(os.environ)
    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except PermissionError:  # a service manager may have read it, and given us its variables
        print("offhook: .env is not read: permission denied", file=sys.stderr)
    except OSError as error:
        raise OffhookError(f"cannot read .env: {error.strerror}") from None
    except ValueError:  # bytes that do not decode, or a null that no variable can hold
        raise OffhookError("cannot read .env: save it as UTF-8 text") from None
    for name in sorted(os.environ.keys() - before):
        _check(name)


def _check(name: str) -> None:
    """It may be a misspelt setting, or else a variable of the agent's own."""
    setting = name.upper().removeprefix(_PREFIX).lower()
    if name.upper().startswith(_PREFIX) and setting not in _KNOWN:
        like = difflib.get_close_matches(setting, _KNOWN, 1, 0.8)
        hint = f"; is it {_PREFIX}{like[0].upper()}?" if like else ""
        print(f"offhook: {name} in .env is not one of offhook's settings{hint}", file=sys.stderr)
