"""The rows and tables of the scenarios with many calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks.crowd import Step
from benchmarks.load import FEW, LONGER, Memory, held, most_held
from benchmarks.servers import OFFHOOK
from benchmarks.tables import NONE, Row, ms, row, table

Results = Mapping[str, Mapping[str, Sequence[Any]]]
_FLAT = 1.0  # megabytes by which a call may grow


def targets(results: Results) -> Iterator[Row]:
    if found := results.get("cpu"):
        ours, theirs = _sides(found, cost=lambda steps: steps[0].server_cpu)
        ratio = ours[0].server_cpu / theirs[0].server_cpu if ours and theirs else None
        met = None if ratio is None else ratio <= 0.15
        measure = f"CPU a call at {FEW} calls, stand-in services"
        yield row(measure, _cpu(ours), _cpu(theirs), "at most 0.15", met, ratio)
    if found := results.get("capacity"):
        ours, theirs = _sides(found, cost=lambda steps: -most_held(steps))
        ratio = most_held(ours) / most_held(theirs) if ours and most_held(theirs) else None
        met = None if ratio is None else ratio >= 4
        yield row(
            "Calls held, stand-in services", _held(ours), _held(theirs), "at least 4", met, ratio
        )
    for name, what, least in (
        ("capacity-workers", "stand-in services, a worker a core", 40),
        ("capacity-speech", "embedded recogniser and voice", 6),
    ):
        if steps := results.get(name, {}).get(OFFHOOK):
            met = most_held(steps) >= least
            yield row(f"Calls held, {what}", _held(steps), NONE, f"at least {least}", met)
    if steps := results.get("capacity-embedded", {}).get(OFFHOOK):
        yield row("Calls held, every default", _held(steps), NONE, NONE, None)
    if found := results.get("memory"):
        ours, theirs = _sides(found, cost=lambda readings: readings[0].further)
        met = ours[0].further < 5 if ours else None
        yield row(
            "Memory for each further call", _further(ours), _further(theirs), "under 5 MB", met
        )
        if ours:
            measure, growth = f"A call's growth over {LONGER} times its length", ours[0].growth
            yield row(measure, f"{growth:.1f} MB", NONE, f"under {_FLAT:g} MB", growth < _FLAT)


def crowds(results: Results) -> str:
    header = ["Scenario", "System", "Calls", "Refused or lost", "Turns", "Talked over", "Median"]
    header += ["p95", "Gaps", "Late packets", "Server's CPU", "Generator's CPU"]
    rows = [
        [
            name,
            peer,
            *map(str, (step.calls, step.lost, step.turns, step.talked_over)),
            ms(step.median),
            ms(step.p95),
            str(step.gaps),
            f"{step.late:.1%}",
            f"{step.server_cpu:.0%}",
            f"{step.generator_cpu:.0%}",
        ]
        for name, found in results.items()
        for peer, steps in found.items()
        for step in steps
        if isinstance(step, Step)
    ]
    return table(header, rows)


def curves(results: Results) -> dict[str, Sequence[Step]]:
    kinds = {
        "capacity": "stand-ins",
        "capacity-workers": "stand-ins, workers",
        "capacity-speech": "embedded speech",
        "capacity-embedded": "all embedded",
    }
    return {
        f"{peer}, {kind}": steps
        for name, kind in kinds.items()
        for peer, steps in results.get(name, {}).items()
    }


def _sides(
    found: Mapping[str, Sequence[Any]], cost: Callable[[Sequence[Any]], float]
) -> tuple[Sequence[Any], Sequence[Any]]:
    """offhook's results, and those of the better Pipecat."""
    theirs = [results for peer, results in found.items() if peer != OFFHOOK]
    return found.get(OFFHOOK, []), min(theirs, key=cost, default=[])


def _cpu(steps: Sequence[Step]) -> str:
    if not steps:
        return NONE
    return f"{steps[0].server_cpu / FEW:.1%} of a core (generator {steps[0].generator_cpu:.0%})"


def _held(steps: Sequence[Step]) -> str:
    if not (good := [step for step in steps if held(step, steps[0])]):
        return NONE
    beyond = "" if steps[-1] is good[-1] else f", not {steps[-1].calls}"
    return f"{good[-1].calls}{beyond} (generator {good[-1].generator_cpu:.0%})"


def _further(readings: Sequence[Memory]) -> str:
    if not readings:
        return NONE
    (memory,) = readings
    first = memory.one - memory.none
    return f"{memory.further:.1f} MB (the first {first:.0f}; generator {memory.generator_cpu:.0%})"
