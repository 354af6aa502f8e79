"""Calling users' functions."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


async def invoke(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one in a thread.

    The thread is its own, so that a function which never returns holds up neither another call
    nor the exit of the process.
    """
    job = functools.partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function):
        return await job()
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            future.set_exception(error if plain else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
