"""What a run found. It is kept as JSON, for the next run to be compared with."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel


class Line(BaseModel):
    """One entry of a call's transcript."""

    who: Literal["caller", "agent", "tool", "note"]
    text: str
    """For a tool, its name."""
    heard: str | None = None
    """What the recogniser made of a caller's speech."""
    wait: float | None = None
    """Real seconds from the end of a caller's line to the answer's first word, after any filler."""
    cut_in: bool = False
    talked_over: bool = False
    cut_off: bool = False
    arguments: str = ""
    result: str | None = None
    succeeded: bool = False


class Check(BaseModel):
    wanted: str
    passed: bool
    found: str = ""

    def __str__(self) -> str:
        return f"{self.wanted}: {self.found}" if self.found else self.wanted


class CallResult(BaseModel):
    transcript: list[Line]
    checks: list[Check]
    seconds: float

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]


class ScenarioResult(BaseModel):
    name: str
    audio: bool
    pass_rate: float
    """The share of its calls that must pass."""
    calls: list[CallResult]
    recorded: list[Line] = []
    """The call that it replays."""
    before: tuple[int, int] | None = None
    """How many calls passed, and of how many, when it was last run."""

    @property
    def score(self) -> tuple[int, int]:
        return sum(not call.failures for call in self.calls), len(self.calls)

    @property
    def passed(self) -> bool:
        return self.score[0] / self.score[1] >= self.pass_rate

    @property
    def change(self) -> Literal["new", "better", "worse", "same"]:
        if not self.before:
            return "new"
        gain = self.score[0] * self.before[1] - self.before[0] * self.score[1]
        return "better" if gain > 0 else "worse" if gain < 0 else "same"

    @property
    def comparison(self) -> str:
        return f"{self.change}, was {self.before[0]}/{self.before[1]}" if self.before else "new"

    @property
    def longest_wait(self) -> float | None:
        waits = [line.wait for call in self.calls for line in call.transcript]
        return max((wait for wait in waits if wait is not None), default=None)

    @property
    def key(self) -> str:
        """Calls by text are not compared with calls by audio."""
        return f"{'audio' if self.audio else 'text'}: {self.name}"


class Run(BaseModel):
    name: str
    agent: str
    model: str
    started: datetime
    scenarios: list[ScenarioResult] = []
    scores: dict[str, tuple[int, int]] = {}
    """The latest of every scenario, including those that this run left out."""

    def add(self, scenario: ScenarioResult) -> None:
        scenario.before = self.scores.get(scenario.key)
        self.scores[scenario.key] = scenario.score
        self.scenarios.append(scenario)

    @property
    def summary(self) -> str:
        passed, total = sum(each.passed for each in self.scenarios), len(self.scenarios)
        text = f"{passed} of {total} scenario{'s' * (total != 1)} passed"
        if not any(each.before for each in self.scenarios):
            return text
        changes = [each.change for each in self.scenarios]
        better, worse = changes.count("better"), changes.count("worse")
        return f"{text}; {better} better and {worse} worse than in the last run"
