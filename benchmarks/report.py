"""Results as Markdown tables, each measure beside its target."""

import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import load_report
from benchmarks.conversation import Overlap, Turn
from benchmarks.scenarios import TURNS
from benchmarks.scoring import slots_heard, word_errors
from benchmarks.servers import OFFHOOK, RELEASE
from benchmarks.tables import NONE, Row, ms, row, table
from offhook.core.workers import usable_cores

ByPeer = Mapping[str, Sequence[Any]]
"""One scenario's turns or overlaps, for each system that ran it."""
_STAGED = {
    "defaults": "every default",
    "wait": "whisper-tiny, stand-in chat",
    "standins": "stand-in services",
}


def render(results: Mapping[str, ByPeer]) -> str:
    rows = [*_targets(results), *load_report.targets(results)]
    tables = [
        table(["Measure", "offhook", "Pipecat, or the release", "Ratio", "Target", "Met"], rows)
    ]
    header = ["Scenario", "System", "Turns", "Median", "p90", "Slots heard", "Talked over"]
    header += ["Unanswered", "Gaps", "Late packets", "Longest silence"]
    tables.append(table(header, _waits(results)))
    tables += [_stages(results), load_report.crowds(results)]
    return "\n\n".join(filter(None, tables))


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        info = Path("/proc/cpuinfo").read_text()
        processor = re.findall(r"model name\s*: (.*)", info)[0]
        found = [
            flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if f" {flag}" in info
        ]
        processor += f" ({', '.join(found)})" if found else ""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("offhook", "torch", "ctranslate2"))
    return (
        f"{processor}, {usable_cores()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; {packages}"
    )


def _targets(results: Mapping[str, ByPeer]) -> Iterator[Row]:
    if wait := results.get("wait"):
        ours, theirs = _sides(wait)
        yield _times("Median wait, embedded recogniser and voice", _wait(ours), _wait(theirs), 0.33)
        met = _slots(ours)[0] >= _slots(theirs)[0] if ours and theirs else None
        yield row("Slots heard", _of(*_slots(ours)), _of(*_slots(theirs)), "as many", met)
        faults = [sum(t.gaps + t.late_packets for t in side) for side in (ours, theirs)]
        shown = [str(n) if side else NONE for n, side in zip(faults, (ours, theirs), strict=True)]
        met = faults[0] == 0 if _wait(ours) else None
        yield row("Gaps and late packets inside replies", shown[0], shown[1], "0", met)
        yield _talk_overs("Talks over a caller, plain orders", wait, most=0.03)
    if turns := results.get("defaults", {}).get(OFFHOOK):
        theirs = _sides(results["defaults"])[1]
        measure = "Median wait, every default, against the release"
        yield _times(measure, _wait(turns), _wait(theirs), 0.55)
        measure = "Last speech to its words, against the release"
        yield _times(measure, _to_words(turns), _to_words(theirs), 0.35)
        second, tenth = _wait(turns[1::TURNS]), _wait(turns[TURNS - 1 :: TURNS])
        ratio = tenth / second if second and tenth else None
        measure = f"Tenth turn's wait against the second's, median of {len(turns) // TURNS}"
        met = ratio is not None and ratio <= 1.2
        yield row(measure, f"{ms(tenth)} / {ms(second)}", NONE, "at most 1.20", met, ratio)
    if turns := results.get("lengths", {}).get(OFFHOOK):
        measure = "Last speech to its words after 20 s, against the release"
        yield _times(
            measure, _to_words(turns[1::2]), _to_words(_sides(results["lengths"])[1][1::2]), 0.35
        )
        yield _times(
            "The same, against its own after 3 s",
            _to_words(turns[1::2]),
            _to_words(turns[::2]),
            1.3,
        )
    if found := results.get("standins"):
        ours, theirs = _sides(found)
        yield _times("Median wait, stand-in services", _wait(ours), _wait(theirs), 0.52)
    if found := results.get("bargein"):
        stop = {peer: _median([o.last_sound for o in found[peer]]) for peer in found}
        best = min((time for peer, time in stop.items() if peer != OFFHOOK and time), default=None)
        yield _times("First speech to the agent's last sound", stop.get(OFFHOOK), best, 0.6)
    if found := results.get("backchannels"):
        yield _share("The reply survives a backchannel (synthetic)", found, _survived, least=0.95)
    if found := results.get("interruptions"):
        measure = "An interruption is taken for a backchannel (synthetic)"
        yield _share(measure, found, lambda o: o.talking, most=0.02)
    if found := results.get("pauses"):
        measure = 'Talks over a caller who pauses after "with" or "and"'
        yield _talk_overs(measure, found, most=0.1)
    if found := results.get("callers"):
        yield from _real_callers(found)
    if found := results.get("noise"):
        yield _noise(found)
    if found := results.get("digits"):
        yield _share("Short answers that become a turn", found, _became_a_turn, least=0.95)
    if (found := results.get("loss")) and (clean := results.get("wait")):
        yield from _loss(found, clean)


def _real_callers(found: ByPeer) -> Iterator[Row]:
    ours, theirs = _sides(found)
    yield _talk_overs("Talks over real callers' turns", found, most=0.025)
    yield _times("Median wait on those turns", _wait(ours), _wait(theirs), 0.28)
    waited = {peer: [t for t in turns if not t.talked_over] for peer, turns in found.items()}
    yield _share("Those that wait over 2 s", waited, lambda t: (t.wait or 9) > 2, most=0.03)
    counts = [[word_errors(t.clip.text, t.heard) for t in side] for side in (ours, theirs)]
    rates = [np.divide(*np.sum(side, axis=0)) if side else None for side in counts]
    shown = [NONE if rate is None else f"{rate:.0%}" for rate in rates]
    met = None if rates[0] is None else bool(rates[0] <= 0.13)
    yield row("Word errors on those turns", shown[0], shown[1], "at most 13%", met)


def _loss(found: ByPeer, clean: ByPeer) -> Iterator[Row]:
    """Each system against its own clean line."""
    delays, slots = [NONE, NONE], [NONE, NONE]
    soon = heard = None
    for peer, turns in found.items():
        lossy, plain, side = _wait(turns), _wait(clean.get(peer, [])), peer != OFFHOOK
        if lossy is None or plain is None:
            continue
        generator = np.mean([turn.generator_cpu for turn in turns])
        delays[side] = f"{(lossy - plain) * 1000:+,.0f} ms (generator {generator:.0%})"
        slots[side] = f"{_slots(turns)[0]} against {_slots(clean[peer])[0]}"
        if peer == OFFHOOK:
            soon, heard = lossy - plain < 0.1, _slots(turns)[0] >= 0.9 * _slots(clean[peer])[0]
    yield row("Median wait on a lossy line, against a clean one", *delays, "under +100 ms", soon)
    yield row("Slots heard on a lossy line, against a clean one", *slots, "at least 90%", heard)


def stages(results: Mapping[str, ByPeer]) -> dict[str, dict[str, float]]:
    """Medians of offhook's own account, and of what the caller waited beyond it, in seconds."""
    found = {}
    for scenario, name in _STAGED.items():
        for peer, suffix in ((RELEASE, ", the release"), (OFFHOOK, "")):
            if turns := [t for t in results.get(scenario, {}).get(peer, []) if t.stages]:
                parts = {
                    stage: [t.stages[stage] / 1000 for t in turns] for stage in turns[0].stages
                }
                parts["the rest"] = [t.wait - sum(t.stages.values()) / 1000 for t in turns]
                parts["wait"] = [turn.wait for turn in turns]
                found[name + suffix] = {k: float(np.median(part)) for k, part in parts.items()}
    return found


def _stages(results: Mapping[str, ByPeer]) -> str:
    found = stages(results)
    rows = [[name, *map(ms, parts.values())] for name, parts in found.items()]
    return table(["Where offhook's wait goes", *next(iter(found.values()), ())], rows)


def _to_words(turns: Sequence[Turn]) -> float | None:
    """The wait less what follows the recogniser, so it includes the codecs both ways."""
    later = ("agent", "voice", "hold")
    timed = [(turn.wait, turn.stages) for turn in turns if turn.wait and turn.stages]
    return _median([wait - sum(own[name] for name in later) / 1000 for wait, own in timed])


def _waits(results: Mapping[str, ByPeer]) -> Iterator[Row]:
    for scenario, found in results.items():
        for peer, turns in found.items():
            if not turns or not isinstance(turns[0], Turn):
                continue
            waits = [turn.wait for turn in turns if turn.wait is not None]
            yield [
                scenario,
                peer,
                str(len(turns)),
                ms(_median(waits)),
                ms(float(np.percentile(waits, 90)) if waits else None),
                _of(*_slots(turns)) if scenario not in ("defaults", "standins") else NONE,
                str(sum(turn.talked_over for turn in turns)),
                str(sum(not turn.answered for turn in turns)),
                str(sum(turn.gaps for turn in turns)),
                str(sum(turn.late_packets for turn in turns)),
                ms(max(turn.longest_silence for turn in turns)),
            ]


def _sides(found: ByPeer) -> tuple[Sequence[Turn], Sequence[Turn]]:
    """offhook's turns, and those of the faster Pipecat."""
    theirs = [turns for peer, turns in found.items() if peer != OFFHOOK]
    return found.get(OFFHOOK, []), min(theirs, key=lambda turns: _wait(turns) or np.inf, default=[])


def _times(measure: str, ours: float | None, theirs: float | None, most: float) -> Row:
    ratio = ours / theirs if ours is not None and theirs else None
    met = None if ratio is None else ratio <= most
    return row(measure, ms(ours), ms(theirs), f"at most {most:.2f}", met, ratio)


def _share(
    measure: str, found: ByPeer, test: Callable[[Any], bool], least: float = 0, most: float = 1
) -> Row:
    """Where Pipecat ran in two set-ups, the better count is shown."""
    counts = {peer: (sum(map(test, trials)), len(trials)) for peer, trials in found.items()}
    count, total = counts.pop(OFFHOOK, (0, 0))
    theirs = (max if least else min)(counts.values(), default=(0, 0))
    target = f"at least {least:.0%}" if least else f"at most {100 * most:g}%"
    met = least <= count / total <= most if total else None
    return row(measure, _of(count, total), _of(*theirs), target, met)


def _talk_overs(measure: str, found: ByPeer, most: float) -> Row:
    """Out of the answered turns, so that saying nothing earns nothing."""
    answered = {peer: [turn for turn in turns if turn.answered] for peer, turns in found.items()}
    return _share(measure, answered, lambda turn: turn.talked_over, most=most)


def _noise(found: ByPeer) -> Row:
    def describe(pieces: Sequence[Overlap]) -> str:
        if not pieces:
            return NONE
        end = "talking at the end" if all(map(_survived, pieces)) else "reply lost"
        seconds = sum(piece.clip.seconds for piece in pieces)
        stops, longest = sum(p.stops for p in pieces), max(p.longest_silence for p in pieces)
        return f"{stops} in {seconds:.0f} s, longest silence {ms(longest)}, {end}"

    ours = found.get(OFFHOOK, [])
    theirs = next((pieces for peer, pieces in found.items() if peer != OFFHOOK), [])
    rare = sum(piece.stops for piece in ours) <= round(sum(p.clip.seconds for p in ours)) / 60
    met = rare and all(map(_survived, ours)) if ours else None
    target = "at most 1 a minute, and it resumes"
    return row("False stops in kitchen noise", describe(ours), describe(theirs), target, met)


def _survived(overlap: Overlap) -> bool:
    return overlap.talking and not overlap.new_turn


def _became_a_turn(turn: Turn) -> bool:
    return turn.answered and bool(turn.heard.strip())


def _wait(turns: Sequence[Turn]) -> float | None:
    return _median([turn.wait for turn in turns if turn.wait is not None])


def _slots(turns: Sequence[Turn]) -> tuple[int, int]:
    heard = sum(slots_heard(turn.clip.slots, turn.heard) for turn in turns)
    return heard, sum(len(turn.clip.slots) for turn in turns)


def _median(values: Sequence[float]) -> float | None:
    return float(np.median(values)) if values else None


def _of(count: int, total: int) -> str:
    return f"{count} of {total}" if total else NONE
