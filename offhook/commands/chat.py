"""`offhook chat`: talk to an agent by text, with its tool calls shown."""

import argparse
import asyncio

from offhook.commands.flags import add_parameters, add_settings
from offhook.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [agent] [flags]"
    parser.description = (
        "Talk to an agent by text, with no voice or recogniser. Each line is a turn, "
        "`/press 12#` presses keys, and Ctrl-D or `/quit` hangs up. "
        "A transfer dials nobody, and counts as answered."
    )
    parser.add_argument("agent", nargs="?", help="FILE.py:NAME or MODULE:NAME; else the default")
    add_parameters(parser, "an item of call.metadata, such as from=+14155550100")
    add_settings(parser, ["greeting", "instructions", "language", "device", "threads"])
    models = [name for name in Settings.model_fields if name.startswith("llm")]
    add_settings(parser.add_argument_group("the chat model"), [*models, "stall_timeout"])


def run(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.commands import typed_call
    from offhook.observing import logs
    from offhook.server.agent_loader import as_app, chat_agents, load_agent

    # The only caller is the person who reads the log.
    own = {"log_content": True, "log_format": "text", "speech_only": False}
    logs.configure(settings := settings.model_copy(update=own))
    agent, others = load_agent(options.agent) if options.agent else (None, [])
    app = as_app(agent, settings)
    agents = chat_agents(app, *others)
    return int(not asyncio.run(typed_call.run(app, agents, settings, dict(options.param))))
