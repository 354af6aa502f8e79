"""How each benchmark program ends."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

from offhook.core.errors import OffhookError


def run(measure: Coroutine[Any, Any, int | None]) -> NoReturn:
    try:
        sys.exit(asyncio.run(measure))
    except OffhookError as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
