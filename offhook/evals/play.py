"""Plays one call of a scenario, and checks it."""

import asyncio
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from offhook.core.app import App
from offhook.core.audio import STT_RATE, Samples
from offhook.core.call import Agent, Call
from offhook.core.chat import ChatModel
from offhook.core.clock import Clock
from offhook.core.destinations import AllowList
from offhook.core.errors import describe
from offhook.core.observer import CallObserver
from offhook.core.settings import Settings
from offhook.evals import roles
from offhook.evals.callers import Borrowed, PhoneCaller, TextCaller
from offhook.evals.checks import check
from offhook.evals.replay import Replay
from offhook.evals.results import CallResult, Check, Line
from offhook.evals.scenarios import Expect, Persona, Scenario, Step
from offhook.evals.transcript import Transcript
from offhook.media import files
from offhook.records.recorder import Recorder
from offhook.server.engine_loader import Engines
from offhook.testing.transfers import OtherParty


@dataclass(frozen=True)
class Setup:
    """What the calls of a run share."""

    agent: Agent | App
    settings: Settings
    engines: Engines
    caller_model: ChatModel
    judge_model: ChatModel
    recorder: Recorder | None


class Play:
    def __init__(self, setup: Setup, scenario: Scenario, replay: Replay | None) -> None:
        self._setup, self._scenario, self._replay = setup, scenario, replay
        self._transcript = Transcript(lambda: self._caller.session.filler)
        self._lines = self._transcript.lines
        self._checks: list[Check] = []
        self._since = 0  # the first line since the caller last did something
        self._caller = self._make_caller()

    async def run(self) -> CallResult:
        scenario, began = self._scenario, time.monotonic()
        expect = scenario.expect or (self._replay.same_actions if self._replay else Expect())
        deadline = asyncio.timeout(scenario.timeout)
        try:
            async with self._caller, deadline:
                await self._converse()
            await self._check(expect, self._lines)
            if self._replay and not scenario.expect:
                for tool in self._replay.extra_tools(self._lines):
                    found = f"it also called {tool.text}({tool.arguments})"
                    self._fail("calls only the record's tools", found)
        except Exception as error:  # such as a hook's, or the judge's; the next call may go better
            late = f"it took more than its timeout of {scenario.timeout:g} s"
            self._fail("runs to its end", late if deadline.expired() else describe(error))
        finally:
            await self._caller.session.aclose()
        errors = dict.fromkeys(self._transcript.errors)
        self._checks[:0] = [Check(wanted="has no errors", passed=False, found=e) for e in errors]
        seconds = round(time.monotonic() - began, 3)
        return CallResult(transcript=self._lines, checks=self._checks, seconds=seconds)

    def _make_caller(self) -> TextCaller | PhoneCaller:
        scenario, replay = self._scenario, self._replay
        settings, engines = self._setup.settings, self._setup.engines
        options: dict[str, Any] = {
            "call_id": f"call_{secrets.token_hex(12)}",
            "chat": engines.chat,
            "engines": Borrowed(engines.directory),
            "greeting": settings.greeting if scenario.greeting is None else scenario.greeting,
            "language": scenario.language or (replay and replay.language) or settings.language,
            "metadata": (replay.metadata if replay else {}) | scenario.metadata,
            "outbound": scenario.outbound or bool(replay and replay.outbound),
            "today": replay and replay.today,
            "transfer": scenario.transfer,
            "observers": self._observers,
            "strict": False,
        }
        if scenario.audio:
            options |= scenario.model_dump(include={"codec", "background", "background_db"})
            options |= {"recogniser": engines.recogniser, "synthesizer": engines.synthesizer}
        caller = (PhoneCaller if scenario.audio else TextCaller)(self._setup.agent, **options)
        early = settings.speculate and caller.call.turns.speculate
        caller.call.turns = replace(settings.turns, speculate=early)
        if isinstance(other := caller.session.call.exchange, OtherParty):
            other.allowed = AllowList(settings.dial_allow)
        return caller

    def _observers(self, call: Call, clock: Clock, rate: int) -> Iterator[CallObserver]:
        yield self._transcript
        if self._setup.recorder and self._scenario.audio:
            yield self._setup.recorder.observer(call, clock, rate)

    async def _converse(self) -> None:
        script = self._replay.steps if self._replay else self._scenario.caller
        if isinstance(script, Persona):
            return await self._improvise(script)
        for n, step in enumerate(script or []):
            await self._caller.listen(step.after_words)
            self._check_answered(n - 1)
            if step.expect:
                await self._check(step.expect, self._lines[self._since :])
            elif not self._caller.session.ended.is_set():
                await self._act(step, self._replay.clips.get(n) if self._replay else None)
            elif not (step.wait or (self._replay and not (step.say or step.press))):
                found = f"it ended as {self._caller.call.end_reason} before step {n + 1}"
                return self._fail("lets the caller finish", found)
        await self._caller.listen()
        self._check_answered(len(script or []) - 1)

    def _check_answered(self, step: int) -> None:
        """A replayed turn needs an answer if it had one, unless the caller cuts that short."""
        before = self._replay.answers.get(step, "") if self._replay else ""
        session = self._caller.session
        if self._transcript.without_filler(before) and (session.settled or session.ended.is_set()):
            line = self._lines[self._since]
            if line.wait is None and not line.talked_over:
                self._fail("answers the turns that the record does", f'"{line.text}" got no answer')

    async def _improvise(self, persona: Persona) -> None:
        caller, model = self._caller, self._setup.caller_model
        await caller.listen()
        for _ in range(persona.max_turns):
            if caller.session.ended.is_set():
                return
            said, done = await roles.next_line(model, persona, caller.call.language, self._lines)
            if said:
                await self._act(Step.model_construct(say=said), None)
                await caller.listen()
            if done:
                return
        if not caller.session.ended.is_set():
            self._note(f"the caller has used all {persona.max_turns} turns")

    async def _act(self, step: Step, clip: Samples | None) -> None:
        """Returns without waiting for the answer."""
        caller, speaking = self._caller, self._transcript.speaking
        self._since = len(self._lines)
        if step.play:
            with speaking(f"(plays {step.play.name})", recognised=True):
                await caller.utter(files.read(step.play, STT_RATE))
        elif step.say:
            with speaking(step.say, recognised=self._scenario.audio):
                await caller.utter(step.say if clip is None else clip)
        elif step.press:
            with speaking(f"(presses {step.press})"):
                for key in step.press:
                    caller.session.press_key(key)
        elif step.wait:
            self._note(f"the caller is silent for {step.wait:g} s")
            await caller.wait(step.wait)
        else:
            self._note(f"the client sends {json.dumps(step.send, ensure_ascii=False)}")
            caller.session.receive(json.dumps({"type": "app", "data": step.send}))

    async def _check(self, expect: Expect, lines: list[Line]) -> None:
        self._checks += check(expect, lines, self._caller)
        for statement in expect.judge:
            self._checks.append(await roles.judge(self._setup.judge_model, statement, self._lines))

    def _note(self, text: str) -> None:
        self._transcript.stop_timing()
        self._transcript.add(Line(who="note", text=text))

    def _fail(self, wanted: str, found: str) -> None:
        self._checks.append(Check(wanted=wanted, passed=False, found=found))
