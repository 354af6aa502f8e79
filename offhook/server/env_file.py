"""Variables from `.env` in the working folder."""

import difflib
import sys

from dotenv import dotenv_values, load_dotenv

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

_PREFIX = "OFFHOOK_"
_KNOWN = (*Settings.model_fields, "url")  # the last is the server that `dial` asks


def load() -> None:
    """They join the environment, where vendors' clients and the agent look. Real ones win."""
    try:
        load_dotenv(".env", encoding="utf-8-sig")
        for name in dotenv_values(".env", encoding="utf-8-sig"):
            _check(name)
    except PermissionError:  # a service manager may have read it, and given us its variables
        print("offhook: .env is not read: permission denied", file=sys.stderr)
    except OSError as error:
        raise OffhookError(f"cannot read .env: {error.strerror}") from None
    except ValueError:  # bytes that do not decode, or a null that no variable can hold
        raise OffhookError("cannot read .env: save it as UTF-8 text") from None


def _check(name: str) -> None:
    """A misspelt setting would leave its default in force. Any other name may be the agent's."""
    setting = name.upper().removeprefix(_PREFIX).lower()
    if not name.upper().startswith(_PREFIX) or setting in _KNOWN:
        return
    if like := difflib.get_close_matches(setting, _KNOWN, 1, 0.8):
        raise OffhookError(f"{name} in .env is no setting; is it {_PREFIX}{like[0].upper()}?")
    print(f"offhook: {name} in .env is not one of offhook's settings", file=sys.stderr)
