"""`offhook serve --reload`: new calls get the agent as it was last saved."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import NoReturn

from offhook.agents.chat import ChatAgent
from offhook.core.app import App
from offhook.core.call import Agent
from offhook.core.errors import describe
from offhook.core.functions import invoke
from offhook.server.agent_files import AgentFiles, Stamps
from offhook.server.agent_loader import file_of, load_agent

log = logging.getLogger(__name__)

_POLL = 0.1  # seconds

Replace = Callable[[Agent | App, list[ChatAgent]], Awaitable[None]]


class Reloader:
    def __init__(self, target: str) -> None:
        self._target = target
        self._files = AgentFiles(file_of(target.rpartition(":")[0]))

    def load(self) -> tuple[Agent | App, list[ChatAgent]]:
        with self._files.importing():
            return load_agent(self._target)

    async def watch(self, replace: Replace) -> NoReturn:
        """Give `replace` the agent after each save, until it is cancelled."""
        log.info("a saved change to %s will be picked up by the next call", self._target)
        try:
            while True:
                saved = ", ".join(sorted(map(os.path.basename, await self._save())))
                try:
                    await replace(*await invoke(self.load))  # off the loop, where calls go on
                except Exception as error:
                    log.error("%s; the old agent stays", describe(error))
                else:
                    log.info("reloaded after a change to %s", saved)
        finally:
            self._files.close()

    async def _save(self) -> Stamps:
        """Wait for changes that have stopped, since an editor may save in several steps."""
        before: Stamps = {}
        while not (now := self._files.changes()) or now != before:
            before = now
            await asyncio.sleep(_POLL)
        return now
