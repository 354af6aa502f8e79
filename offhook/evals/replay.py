"""A recorded call as a script for its caller."""

import wave
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError, describe
from offhook.core.events import Event
from offhook.evals.checks import arguments_of, matches
from offhook.evals.results import Line
from offhook.evals.scenarios import Expect, Step
from offhook.evals.transcript import Transcript
from offhook.media.pcm import from_pcm16
from offhook.records import format
from offhook.records.exchanges import Exchanges
from offhook.records.secrets import HIDDEN

_LEAD = 0.5  # seconds of a turn that may come before it is noticed


@dataclass
class Replay:
    metadata: dict[str, str]
    today: date
    """The day of the call, from which its "tomorrow" counts."""
    outbound: bool = False
    language: str = ""
    steps: list[Step] = field(default_factory=list)
    clips: dict[int, Samples] = field(default_factory=dict)
    """The caller's own sound, by the index of the step that says it."""
    lines: list[Line] = field(default_factory=list)
    """The call as it went."""
    answers: dict[int, str] = field(default_factory=dict)
    """What the caller heard in reply, by the index of the step."""
    whole: bool = False
    """The record reaches the end of the call without a pause."""
    transferred: bool = False
    left_early: bool = False
    """The call was ended for the agent before it had finished its last turn."""

    @property
    def same_actions(self) -> Expect:
        used = [line for line in self.lines if line.succeeded and HIDDEN not in line.arguments]
        called = [(line.text, arguments_of(line)) for line in used]
        return Expect.model_construct(called=called, transferred=self.transferred or None)

    def extra_tools(self, lines: list[Line]) -> list[Line]:
        """The tool calls that the record lacks, as far as it can tell."""
        if not self.whole:
            return []
        if self.left_early:
            last = max((n for n, line in enumerate(lines) if line.who == "caller"), default=0)
            lines = lines[:last]
        extra = [line for line in lines if line.who == "tool"]
        for recorded in (line for line in self.lines if line.who == "tool"):
            if same := next((line for line in extra if _same_use(recorded, line)), None):
                extra.remove(same)
        return extra


def _same_use(recorded: Line, line: Line) -> bool:
    before, now = arguments_of(recorded), arguments_of(line)
    same = before.keys() == now.keys() and matches(before, now)
    return recorded.text == line.text and (same or HIDDEN in recorded.arguments)


def read(record: Path, audio: bool) -> Replay:
    """It stops at the first pause, since what the caller said in that is not known."""
    try:
        header, *events = format.read(record)
        call = Exchanges(events)
        metadata, today = header.get("metadata", {}), format.day_of(header)
        replay = Replay(metadata, today, call.outbound, call.language)
        spans = _follow(replay, events)
        if not replay.steps:
            raise OffhookError("it holds no turn of the caller's")
        if audio:
            replay.clips = _cut(record / format.AUDIO, spans)
    except (OffhookError, OSError, EOFError, wave.Error, LookupError, ValueError) as error:
        raise OffhookError(f"cannot replay {record}: {describe(error)}") from None
    return replay


def _follow(replay: Replay, events: Iterable[Event]) -> dict[int, tuple[float, float]]:
    """Fill in the steps and the lines. Returns when each spoken step began and ended."""
    transcript, spans = Transcript(), {}
    replay.lines = transcript.lines
    began: dict[int, float] = {}  # by turn
    steps: dict[int, int] = {}  # by turn
    unfinished: int | None = None  # the last turn, until its reply has ended
    keys, cut_in, last_end = "", None, 0.0
    for event in events:
        transcript.note(event)
        if event["type"] in ("reply", "interruption") and event["turn"] in steps:
            replay.answers[steps[event["turn"]]] = event.get("text") or event.get("heard", "")
        match event:
            case {"type": "paused"}:
                transcript.add(Line(who="note", text="the record was paused, so the replay ends"))
                break
            case {"type": "state", "state": "hearing"}:
                began.setdefault(event["turn"], event["t"])
            case {"type": "dtmf", "from": "client"}:
                keys += event["digit"]
            case {"type": "app", "from": "client"}:
                replay.steps.append(Step(send=event.get("data")))
            case {"type": "reply", "turn": turn} if turn == unfinished:
                unfinished = None
            case {"type": "hangup", "reason": reason}:
                replay.whole, replay.transferred = True, reason == "transferred"
                replay.left_early = not (unfinished is None or reason in ("agent", "transferred"))
            case {"type": "interruption"}:
                cut_in = len(event["heard"].split()) or 1
            case {"type": "transcript", "final": True, "text": text} if text:
                transcript.add(Line(who="caller", text=text))
                keys = keys.lstrip("#") or keys  # one may be left from a number that was whole
                if keys and (keys.rstrip("#") or "#") in text:
                    step = Step(press=keys, after_words=cut_in)
                else:
                    step = Step.model_construct(say=text, after_words=cut_in)
                    if (start := began.get(event["turn"])) is not None:  # or else it was typed
                        spans[len(replay.steps)] = max(start - _LEAD, last_end), event["t"]
                steps[event["turn"]], unfinished = len(replay.steps), event["turn"]
                replay.steps.append(step)
                keys, cut_in, last_end = "", None, event["t"]
    return spans


def _cut(path: Path, spans: dict[int, tuple[float, float]]) -> dict[int, Samples]:
    clips = {}
    with wave.open(str(path)) as file:
        for step, span in spans.items():
            start, end = (min(round(t * format.SAMPLE_RATE), file.getnframes()) for t in span)
            file.setpos(start)
            clips[step] = from_pcm16(file.readframes(end - start))[format.CALLER :: 2]
    return clips
