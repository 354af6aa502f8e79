"""A chat model behind an OpenAI-style `/chat/completions`.

Until a reply has begun, a request that fails is sent again: changed, if a change may cure it, and
otherwise once more as it was. What cured it is remembered for that call, and for all calls only if
the service said it of itself: one caller's words must never change another's requests.
"""

import asyncio
import itertools
import logging
import re
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.clock import Clock, sleep_until
from offhook.core.errors import BackendError, OffhookError
from offhook.core.observer import current_call
from offhook.core.validation import read_json
from offhook.core.workers import Workers
from offhook.engines.service import Refused, Service
from offhook.engines.spec import EngineSpec
from offhook.engines.sse import DONE
from offhook.llm.completion import Completion
from offhook.llm.cures import cures, guesses, is_general, shorter
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.events import LINGER, events
from offhook.llm.request import build_request

log = logging.getLogger(__name__)

MEMORY = 600.0  # seconds for which a cure is kept, since the model behind a URL may change
_MAX_REQUESTS = 10  # for one reply
_MAX_WITHHELD = 10_000  # messages of one call
_MAX_REASONING = 30.0  # seconds for which reasoning with no answer counts as progress
_MAX_RETRY_AFTER = 60.0
_RETRY_AFTER = {429: 1.0}  # seconds, where the service names none
_BACKOFF = 0.25
_TRANSIENT = {408, 409, 429, 498, *range(500, 600)} - {501, 505}
_NEVER_PASSES = re.compile(r"insufficient_quota|[Rr]equest too large")  # though its status is 429
_USUAL_REASONS = ("stop", "length", "content_filter", "tool_calls")  # fit for any log
_BROKE_OFF = ("error", "insufficient_system_resource", "network_error", "abort")


class _Empty(Refused):
    """A reply with no text and no tool call. Its `body` is the finish reason."""


@dataclass
class _Memory:
    """The cures of one call, or those that hold for all."""

    dialect: Dialect | None = None
    until: float = 0.0
    withheld: dict[str, None] = field(default_factory=dict)

    def recall(self, now: float) -> Dialect | None:
        return self.dialect if now < self.until else None


def create(spec: EngineSpec, workers: Workers) -> "ChatEndpoint":
    last_resort = spec.is_fallback or not spec.settings.llm_fallback
    return ChatEndpoint(spec.service, spec.setting("options"), patient=last_resort)


class ChatEndpoint:
    """`options` are merged into each request. With a fallback at hand, it is not `patient`: it
    neither waits for a busy service nor asks it twice."""

    capabilities = Capabilities()

    def __init__(
        self,
        service: Service,
        options: Mapping[str, Any] | None = None,
        patient: bool = True,
        clock: Clock | None = None,
    ) -> None:
        if options and "messages" in options:
            raise OffhookError(f"the options of {service.name} cannot set messages")
        self._service = service
        self._patient = patient
        self._given_clock = clock
        fields = {"model": service.model or None, **(options or {})}
        self._plain = Dialect(uuid.uuid4().hex, fields)
        self._busy_until = float("-inf")
        self._shared = _Memory()
        self._by_call: WeakKeyDictionary[object, _Memory] = WeakKeyDictionary()

    @property
    def throttled(self) -> bool:
        """Whether the service has asked for a pause, in which no reply should begin early."""
        return self._clock.time() < self._busy_until

    @property
    def _clock(self) -> Clock:
        return self._given_clock or asyncio.get_running_loop()

    async def check(self) -> None:
        hello = build_request([{"role": "user", "content": "Hi"}], (), self._plain)
        if await self._service.check("chat/completions", hello) == "llama.cpp":
            await self._read_llama_template()

    async def aclose(self) -> None:
        await self._service.aclose()

    async def _read_llama_template(self) -> None:
        """Under a template with no place for tools, llama.cpp drops them without a word."""
        try:
            async with self._service.request("GET", "../props") as response:
                properties = read_json(await response.read(), lenient=True)
        except (BackendError, ValueError) as error:
            if isinstance(error, Refused) and error.status == 401:  # it lists models for anyone
                await self._service.check_key("chat/completions", {})
            return
        match properties:
            case {"chat_template_caps": {"supports_tools": False}}:
                self._plain = replace(self._plain, quirks=Quirk.TOOLS_IN_PROMPT)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        clock = self._clock
        deadline = clock.time() + self._service.first_byte
        own = self._by_call.setdefault(current_call.get() or self, _Memory())
        special = own.recall(clock.time())
        known = special or self._shared.recall(clock.time()) or self._plain
        search = _Search(replace(known, withheld=frozenset(own.withheld)), messages, tools)
        start, retried = search.dialect, not self._patient
        spent: list[Tokens] = []
        for count in itertools.count(1):
            await self._wait_while_busy(deadline)
            begun = False
            try:
                async with aclosing(self._ask(search.body, tools, spent)) as reply:
                    async for item in reply:
                        if not begun and search.dialect != start:
                            self._learn(start, search, own, may_share=not special)
                        begun = True
                        yield item
                break
            except Refused as refusal:
                if begun:
                    raise
                if count < _MAX_REQUESTS and clock.time() < deadline and search.cure(refusal):
                    continue
                if isinstance(refusal, _Empty) and messages and messages[-1]["role"] == "tool":
                    break  # the tool was all that the model had to do
                pause = self._pause_after(refusal)
                if retried or pause is None or clock.time() + pause > deadline:
                    raise search.first_refusal(refusal) from None
                retried = True
                await sleep_until(clock, clock.time() + pause)
        if spent:
            yield Tokens(sum(each.prompt for each in spent), sum(each.completion for each in spent))

    def _pause_after(self, refusal: Refused) -> float | None:
        """Seconds before the same request may succeed. All calls heed a pause that is asked for."""
        if refusal.status not in _TRANSIENT or _NEVER_PASSES.search(refusal.body):
            return None
        pause = refusal.retry_after
        if pause is None and (delay := re.search(r'"retryDelay": ?"(\d+(\.\d+)?)s"', refusal.body)):
            pause = float(delay[1])  # Gemini's
        if pause is None and (pause := _RETRY_AFTER.get(refusal.status)) is None:
            return _BACKOFF
        pause = min(pause, _MAX_RETRY_AFTER)
        self._busy_until = max(self._busy_until, self._clock.time() + pause)
        return pause

    async def _wait_while_busy(self, deadline: float) -> None:
        while self.throttled:
            if not self._patient or self._busy_until > deadline:
                seconds = self._busy_until - self._clock.time()
                raise self._service.error(f"has asked for a pause, of which {seconds:.0f} s remain")
            await sleep_until(self._clock, self._busy_until)

    def _learn(self, start: Dialect, search: "_Search", own: _Memory, may_share: bool) -> None:
        cured = search.dialect
        own.withheld |= dict.fromkeys(cured.withheld - start.withheld)
        while len(own.withheld) > _MAX_WITHHELD:
            del own.withheld[next(iter(own.withheld))]
        if not search.refusals:  # an empty reply says nothing certain about the service
            return
        if replace(cured, withheld=start.withheld, insist=False) != start:
            memory = self._shared if may_share and search.is_general() else own
            memory.dialect = replace(cured, withheld=frozenset(), insist=False)
            memory.until = self._clock.time() + MEMORY
        changed = [
            name for name in cured.fields if cured.fields[name] != start.fields.get(name, ...)
        ]
        changed += [str(quirk.name).lower() for quirk in cured.quirks & ~start.quirks]
        changed += ["attached fields"] * (cured.unsent != start.unsent)
        changed += ["a shorter history"] * (cured.budget != start.budget)
        changed += ["a message withheld"] * (cured.withheld != start.withheld)
        what = f"{self._service.name} took a request only after changes ({', '.join(changed)})"
        log.warning("%s", what, exc_info=search.refusals[0])

    async def _ask(
        self, body: dict[str, Any], tools: Sequence[dict[str, Any]], spent: list[Tokens]
    ) -> AsyncGenerator[str | ToolCall, None]:
        """One request. Its usage is added to `spent`, since even an empty reply is paid for."""
        service, completion = self._service, Completion(self._plain.service, tools)
        async with (
            service.post("chat/completions", json=body) as response,
            aclosing(events(service, response)) as chunks,
        ):
            async for chunk in chunks:
                before = completion.answered, completion.reasoned
                try:
                    text = completion.add(chunk)
                except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
                    raise service.error("sent something that is not a chat completion") from None
                if completion.answered > before[0] or (
                    completion.reasoned > before[1] and response.waited < _MAX_REASONING
                ):
                    response.progressed()
                if text:
                    yield text
                if completion.finish_reason or chunk is DONE:
                    break
            else:
                raise Refused(service.error("ended its reply before finishing it"), 502)
            if completion.finish_reason in _BROKE_OFF:
                raise Refused(service.error("failed during its reply"), 502)
            if text := completion.finish():
                yield text
            # The reply is whole. What is left is the usage, which is worth only a short wait.
            response.progressed(LINGER)
            with suppress(BackendError):
                async for chunk in chunks:
                    completion.count(chunk)

        spent += filter(None, [completion.usage])
        calls, reason = completion.calls(), completion.finish_reason or "no reason given"
        if not (completion.spoken or calls):
            if reason in _USUAL_REASONS:
                raise _Empty(service.error(f"gave an empty reply ({reason})"), 200, reason)
            raise _Empty(service.error("gave an empty reply", str(reason)), 200, reason)
        for call in calls:
            yield call


class _Search:
    """The requests tried for one reply. None is tried twice."""

    def __init__(
        self, dialect: Dialect, messages: Sequence[Message], tools: Sequence[dict[str, Any]]
    ) -> None:
        self.dialect = self._sure = self._start = dialect
        self.body = build_request(messages, tools, dialect)
        self.refusals: list[Refused] = []
        """Those that were answered with a change, empty replies aside."""
        self._messages, self._tools = messages, tools
        self._tried = [self.body]

    def cure(self, refusal: Refused) -> bool:
        """Move on to the next request that might succeed, if there is one."""
        for dialect, sure in self._candidates(refusal):
            if (body := build_request(self._messages, self._tools, dialect)) not in self._tried:
                self._tried.append(body)
                self.dialect, self.body = dialect, body
                if sure:
                    self._sure = replace(dialect, withheld=self._sure.withheld)
                if not isinstance(refusal, _Empty):
                    self.refusals.append(refusal)
                return True
        return False

    def is_general(self) -> bool:
        """Whether the changes are all ones that the service asked for, whatever the call."""
        asked_for = replace(self._sure, budget=self._start.budget, insist=False)
        return self.dialect == asked_for and all(
            is_general(refusal, self._tried[0]) for refusal in self.refusals
        )

    def first_refusal(self, last: Refused) -> Refused:
        """After guesses that failed, the answer to the request as it was names the real cause."""
        return self.refusals[0] if self.refusals and self.dialect != self._sure else last

    def _candidates(self, refusal: Refused) -> Iterator[tuple[Dialect, bool]]:
        """Cures build on each other. Guesses do not, so that a wrong one is not remembered."""
        sure, body, messages, tools = self._sure, self.body, self._messages, self._tools
        for dialect in cures(refusal, sure, body, messages, tools):
            yield dialect, True
        if isinstance(refusal, _Empty) or "tool_use_failed" in refusal.body:
            if "length" in refusal.body and not sure.insist:  # the prompt left no room to answer
                sure = next(shorter(sure, messages, tools), sure)
            yield replace(sure, insist=True), True
        else:
            for dialect in guesses(refusal, sure, self._tried[0], messages):
                yield dialect, False
