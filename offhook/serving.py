"""Running a server until it is told to stop."""

import asyncio
import contextlib
import gc
import signal
import threading
from typing import Any

from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.chat import ChatModel
from offhook.core.recogniser import Recogniser
from offhook.core.synthesizer import Synthesizer
from offhook.engines import Engines
from offhook.settings import Settings
from offhook.signaling.server import Server


def serve(
    agent: Agent | App | None = None,
    *,
    recogniser: Recogniser | None = None,
    synthesizer: Synthesizer | None = None,
    chat: ChatModel | None = None,
    **settings: Any,
) -> None:
    """Serve calls until SIGINT or SIGTERM. `settings` are the flags of `offhook serve`."""
    engines = Engines(recogniser=recogniser, synthesizer=synthesizer, chat=chat)
    run(Server(agent, Settings.checked(**settings), engines))


def run(server: Server) -> None:
    # Not `asyncio.run`, which would wait for ever on an agent that ignores its cancellation.
    loop = asyncio.new_event_loop()
    main = loop.create_task(_serve(server))
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(
                number, lambda *_: loop.call_soon_threadsafe(main.cancel)
            )
    try:
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(main)
    finally:
        loop.run_until_complete(server.stop())
        for number, handler in previous.items():
            signal.signal(number, handler)
        loop.close()


async def _serve(server: Server) -> None:
    await server.start()
    gc.freeze()  # or each full collection would walk the models' objects, and stall the audio
    print(f"offhook is ready: open {server.url}", flush=True)
    await asyncio.Event().wait()
