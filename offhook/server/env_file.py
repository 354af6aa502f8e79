"""Variables from `.env` in the working folder."""

import sys

from dotenv import load_dotenv

from offhook.core.errors import OffhookError


def load() -> None:
    """They join the environment, where vendors' clients and the agent look. Real ones win."""
    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except PermissionError:  # a service manager may have read it, and given us its variables
        print("offhook: .env is not read: permission denied", file=sys.stderr)
    except OSError as error:
        raise OffhookError(f"cannot read .env: {error.strerror}") from None
    except ValueError:  # bytes that do not decode, or a null that no variable can hold
        raise OffhookError("cannot read .env: save it as UTF-8 text") from None
