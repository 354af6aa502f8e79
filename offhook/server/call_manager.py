"""The calls in progress, whichever way they came in."""

import asyncio
import functools
import logging
import math
import secrets
from collections.abc import Callable, Mapping

from offhook.core.app import App, Rejected
from offhook.core.call import AnsweredBy
from offhook.core.devices import ruined
from offhook.core.errors import describe, for_client
from offhook.core.settings import Settings
from offhook.core.workers import usable_cores
from offhook.http import clients
from offhook.http.errors import Refusal
from offhook.http.rate_limit import RateLimit
from offhook.media.metronome import Metronome
from offhook.media.vad import VoiceActivity
from offhook.observing.telemetry import Telemetry
from offhook.records.recorder import Recorder
from offhook.runtime.live_call import LiveCall
from offhook.runtime.openings import Openings
from offhook.runtime.session import CallEngines, Session
from offhook.runtime.transport import Exchange
from offhook.runtime.vad_gate import Detector
from offhook.server.engine_loader import Engines
from offhook.server.load_gauge import LoadGauge
from offhook.transports.leg import Leg
from offhook.transports.limits import Limits

log = logging.getLogger(__name__)

_CALLS_A_CORE = 6  # that one embedded model is trusted with before any call has been measured
_SHUTTING_DOWN = "the server is shutting down"
_CARRIERS_VERDICTS: dict[str, AnsweredBy] = {"human": "person", "machine": "voicemail"}
_DRAIN_POLL = 0.05  # seconds


class CallManager:
    def __init__(
        self, app: App, settings: Settings, engines: Engines, gauge: Callable[..., LoadGauge]
    ) -> None:
        self.app = app
        """What new calls get."""
        self.settings = settings
        self.engines = engines
        self.limits = Limits()
        self.detector: Callable[[], Detector] = VoiceActivity
        """Makes each call's voice activity detector."""
        self.calls: dict[str, Session] = {}
        self.callers: dict[str, clients.Client] = {}
        """Who started each of the calls."""
        self.closed: str | None = "the server is still loading its models"
        """Why no work is taken, or None when it is."""
        self.draining = asyncio.Event()
        self.address = "127.0.0.1"
        """The IP address that the server is bound to."""
        self.telemetry = Telemetry(settings, lambda: engines.workers, lambda: len(self.calls))
        self.recorder = Recorder(settings.record_dir) if settings.record_dir else None
        self.exchange: Exchange | None = None
        self._make_gauge = gauge
        self._openings = Openings()
        self._call_limit = RateLimit("new calls", settings.call_rate)
        self._tasks: dict[asyncio.Task[None], Session] = {}

    @functools.cached_property
    def metronome(self) -> Metronome:
        """The one timer that paces every call."""
        return Metronome(asyncio.get_running_loop())

    @functools.cached_property
    def _gauge(self) -> LoadGauge:
        """Made on first use, when the engines have loaded."""
        settings, engines = self.settings, self.engines
        cores = max(2, settings.threads or usable_cores())
        return self._make_gauge(
            asyncio.get_running_loop(),
            calls=lambda: len(self.calls),
            models=lambda: engines.workers.live_load if engines.workers else 0.0,
            model_guess=cores * _CALLS_A_CORE / engines.embedded if engines.embedded else math.inf,
            on_lag=self.telemetry.metrics.lag.observe,
        )

    @property
    def debug_errors(self) -> bool:
        """Whether the current request's client may be told the whole cause of a failure."""
        return self.telemetry.debug_errors and clients.current().local

    def check_open(self) -> None:
        if why := self.closed or ruined():
            raise Refusal(503, why)

    def check_room(self, promised: bool = False) -> None:
        """A call that was `promised` a place before a drain began is still let in."""
        if ruined() or not (promised and self.draining.is_set()):
            self.check_open()
        if len(self.calls) >= self.settings.max_calls:
            raise Refusal(503, f"the server is full: it takes {len(self.calls)} calls at once")
        if shortage := self._gauge.shortage:
            raise Refusal(503, f"the server is full: {shortage}")

    async def open(
        self, leg: Leg, metadata: Mapping[str, str], sample_rate: int, promised: bool
    ) -> Session:
        """Start a call for a leg, or raise a `Refusal`. The end of the call ends the leg."""
        self.check_room(promised)
        settings, engines = self.settings, self.engines
        if settings.speech_only:
            raise Refusal(404, "this server runs with --speech-only and takes no calls")
        self._call_limit.check()
        assert engines.recogniser and engines.synthesizer and engines.chat
        call = LiveCall(
            id=f"call_{self.with_node(secrets.token_hex(12))}",
            agent=(app := leg.app or self.app).agent,
            chat=engines.chat,
            metadata=dict(metadata),
            greeting=settings.greeting,
            language=settings.language,
            turns=settings.turns,
            engines=engines.directory,
            answered_by=_CARRIERS_VERDICTS.get(metadata.get("answered_by", "").partition("_")[0]),
            exchange=self.exchange,
        )
        call_engines = CallEngines(
            engines.recogniser, engines.synthesizer, self.detector, openings=self._openings
        )
        for service in engines.services:
            service.reconnect()
        loop = asyncio.get_running_loop()
        observers = self.telemetry.observers(call)
        if self.recorder:
            observers.append(self.recorder.observer(call, loop, sample_rate, leg.transport.paced))
        debug_errors, client = self.debug_errors, clients.current()
        session = Session(
            call,
            app,
            call_engines,
            loop,
            sample_rate,
            playout=leg.transport,
            control=leg.transport,
            listener=leg.transport.listener,
            observers=observers,
            debug_errors=debug_errors,
        )
        self.calls[call.id], self.callers[call.id] = session, client
        self._gauge.watch()
        try:
            await session.start()
        except BaseException as error:
            del self.calls[call.id], self.callers[call.id]
            await session.aclose()
            if isinstance(error, Rejected):
                refusal = Refusal(403, describe(error) or "the call was rejected")
                refusal.sip_status = error.sip_status
                raise refusal from None
            if isinstance(error, Exception):
                with session.context():
                    log.exception("the start hook failed")
                raise Refusal(500, for_client("the start hook", error, debug_errors)) from None
            raise
        client.started_call = True
        task = asyncio.create_task(self._run(session, leg))
        self._tasks[task] = session
        task.add_done_callback(self._tasks.pop)
        return session

    def with_node(self, id: str) -> str:
        """With this node's name in front, for a balancer to route by."""
        return f"{self.settings.node}_{id}" if self.settings.node else id

    def find(self, id: str) -> Session:
        if id not in self.calls:
            raise Refusal(404, "there is no such call")
        return self.calls[id]

    def unfinished(self) -> list[Session]:
        """The calls in progress, and those whose tools or end hook still run."""
        return list({*self.calls.values(), *self._tasks.values()})

    def visible_calls(self) -> list[Session]:
        """A call's id is the right to control it, so a stranger sees only those of its address."""
        client = clients.current()
        return [
            session
            for id, session in self.calls.items()
            if not client.stranger
            or (client.address and client.address == self.callers[id].address)
        ]

    async def drain(self, expecting: Callable[[], bool] = lambda: False) -> None:
        """Take no more calls, and wait for those in progress, starting or still expected."""
        self.closed = _SHUTTING_DOWN
        self.draining.set()
        while self.calls or self._tasks or expecting():
            await asyncio.sleep(_DRAIN_POLL)

    async def close(self, timeout: float) -> None:
        """End every call, and wait for its tools and hooks, which have deadlines of their own.

        What is left then, such as an agent that ignores cancellation, gets `timeout` seconds.
        """
        self.closed = _SHUTTING_DOWN
        self.draining.clear()  # no promise holds now
        self._gauge.close()
        for session in list(self.calls.values()):
            session.end("shutdown")
        while self.calls or not all(each.finished.is_set() for each in self._tasks.values()):
            await asyncio.sleep(_DRAIN_POLL)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def _run(self, session: Session, leg: Leg) -> None:
        call = session.call
        running = asyncio.create_task(session.run())
        longest = self.settings.max_call_length
        longest = min(longest, self.settings.dial_max_length) if leg.outbound else longest
        limit = asyncio.get_running_loop().call_later(longest, session.end, "too_long")
        try:
            with session.context():
                log.info("started")
                await session.ended.wait()
                log.info("ended: %s", call.end_reason)
        finally:
            limit.cancel()
            del self.calls[call.id], self.callers[call.id]
            try:
                leg.end(call.end_reason or "shutdown")
                await leg.wait_closed()
                await running
            finally:
                await session.aclose()
