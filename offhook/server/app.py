"""The two ways for a program to serve an agent: `offhook.serve` and `offhook.create_app`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from aiohttp import web

from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.chat import ChatModel
from offhook.core.errors import OffhookError
from offhook.core.recogniser import Recogniser
from offhook.core.settings import Settings
from offhook.core.synthesizer import Synthesizer
from offhook.http import access, keepalive
from offhook.observing import logs
from offhook.server import env_file, process
from offhook.server.engine_loader import Engines
from offhook.server.server import Server

_HOST_SETTINGS = (  # settings of what the user's own server decides for a mounted app
    *("host", "port", "tls_cert", "tls_key", "max_connections"),
    *("nodes", "workers", "drain_timeout", "log_format", "reload"),
)


def serve(
    agent: Agent | App | None = None,
    *,
    recogniser: Recogniser | None = None,
    synthesizer: Synthesizer | None = None,
    chat: ChatModel | None = None,
    **settings: Any,
) -> None:
    """Serve calls until SIGINT, or SIGTERM and a drain. `settings` are `offhook serve`'s flags."""
    env_file.load()
    checked = Settings.checked(**settings)
    if checked.reload and "reload" in settings:
        raise OffhookError(
            "to reload an agent its file must be known; use `offhook serve --reload`"
        )
    if checked.nodes:
        raise OffhookError("each node must load the agent, so use `offhook serve --nodes`")
    if checked.workers not in (None, "1"):
        raise OffhookError("each node must load the agent, so use `offhook serve --workers`")
    logs.configure(checked)
    engines = Engines(recogniser=recogniser, synthesizer=synthesizer, chat=chat)
    process.run(Server(agent, checked, engines))


def create_app(
    agent: Agent | App | None = None,
    *,
    recogniser: Recogniser | None = None,
    synthesizer: Synthesizer | None = None,
    chat: ChatModel | None = None,
    **settings: Any,
) -> web.Application:
    """An aiohttp application, for `web.run_app` or `add_subapp`. The keywords are `serve`'s."""
    if given := [name for name in _HOST_SETTINGS if name in settings]:
        why = "the server that runs the app decides that"
        raise OffhookError(f"create_app takes no {given[0]}, since {why}; or use offhook.serve")
    defaults = {name: Settings.model_fields[name].default for name in _HOST_SETTINGS}
    checked = Settings.checked(**settings, **defaults)  # which outrank OFFHOOK_* variables
    access.check_exposure(checked)
    engines = Engines(recogniser=recogniser, synthesizer=synthesizer, chat=chat)
    server = Server(agent, checked, engines, mounted=True)
    if checked.api_key or checked.public_without_key:  # else every caller is on this machine
        server.manager.address = "0.0.0.0"
    running = AsyncExitStack()

    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        with logs.redacting(checked):
            async with running:  # a start-up that fails is followed by no shutdown
                running.push_async_callback(server.stop)
                await server.open()
                yield

    server.web.middlewares.append(keepalive.cancel_on_disconnect)
    server.web.cleanup_ctx.append(lifetime)
    server.web.on_shutdown.append(lambda _: running.aclose())  # before the wait for sockets
    return server.web
