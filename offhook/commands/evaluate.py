"""`offhook eval`: play scenarios against an agent, and report how it did."""

import argparse
import asyncio
from collections import Counter
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from offhook.commands.flags import add_settings
from offhook.core.destinations import AllowList
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

if TYPE_CHECKING:
    from offhook.evals.results import ScenarioResult

_ENGINES = ("llm", "stt", "tts", "speech_model", "voice")
_OTHERS = ("greeting", "language", "device", "threads", "stall_timeout", "deepgram", "record_dir")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s file [flags]"
    parser.description = "Run scenarios against an agent. The exit status is 1 if any fails."
    add = parser.add_argument
    add("file", type=Path, help="a YAML file of scenarios, or a record's folder to replay")
    add("--agent", metavar="FILE.py:NAME", help="in place of the one that the file names")
    add("--only", metavar="TEXT", default="", help="run the scenarios whose names hold this")
    add("--repeat", metavar="N", type=_count, help="calls for each scenario")
    add("--audio", action="store_true", help="run every scenario by audio, in real time")
    for flag, role in ("--caller-llm", "plays callers"), ("--judge-llm", "judges"):
        add(flag, metavar="PROVIDER:MODEL", help=f"the chat model that {role}; else as --llm")
    add("--out", metavar="FOLDER", type=Path, help="where the results go [eval-results/NAME]")
    shared = [name for name in Settings.model_fields if name.startswith(_ENGINES)]
    add_settings(parser.add_argument_group("as for serve"), [*_OTHERS, "dial_allow", *shared])


def run(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.observing import logs

    # Whoever reads the log reads the transcripts too.
    own = {"log_content": True, "log_format": "text", "speech_only": False}
    logs.configure(settings := settings.model_copy(update=own))
    return asyncio.run(evaluate(options, settings))


async def evaluate(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.engines.spec import engine_spec
    from offhook.evals import loading, output, runner
    from offhook.evals.results import Run

    AllowList(settings.dial_allow)  # a bad one is named before any model is loaded
    overrides = {key: value for key in ("repeat", "audio") if (value := getattr(options, key))}
    suite = loading.load(options.file, **overrides)
    if not (agent := options.agent or suite.agent):
        raise OffhookError(f"{options.file} names no agent: give --agent FILE.py:NAME")
    chosen = [each for each in suite.scenarios if options.only.casefold() in each.name.casefold()]
    if not chosen:
        raise OffhookError(f'no scenario of {options.file} has "{options.only}" in its name')
    name = options.file.resolve().stem.removesuffix(".eval")
    output.prepare(folder := options.out or Path("eval-results", name))
    model = engine_spec(settings, "speech_model" if settings.speech_model else "llm").name
    now, scores = datetime.now().astimezone(), output.last_scores(folder)
    results = Run(name=name, agent=agent, model=model, started=now, scores=scores)
    playing = runner.play_all(agent, chosen, settings, options.caller_llm, options.judge_llm)
    async with aclosing(playing):
        async for scenario in playing:
            results.add(scenario)
            _show(scenario)
    output.write(folder, results)
    print(f"\n{results.summary}.\nThe report is {folder / output.REPORT}")
    return 0 if all(each.passed for each in results.scenarios) else 1


def _show(scenario: "ScenarioResult") -> None:
    verdict, (passed, calls) = "passed" if scenario.passed else "FAILED", scenario.score
    change = f" ({scenario.comparison})" if scenario.change in ("better", "worse") else ""
    print(f"{verdict} {passed}/{calls}  {scenario.name}{change}", flush=True)
    failures = [check for call in scenario.calls for check in call.failures]
    for wanted, count in Counter(check.wanted for check in failures).items():
        found = " ".join(next(each.found for each in failures if each.wanted == wanted).split())
        times = f" ({count} times)" if count > 1 else ""
        print(f"    wanted: {wanted}{times}\n     found: {found}", flush=True)


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 10_000):
        raise argparse.ArgumentTypeError("must be a number from 1 to 10000")
    return int(text)
