"""A Realtime session: the client's events control a call, and its turns are told as events."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any, Literal

from offhook.agents.chat import ChatAgent
from offhook.core.chat import Tokens
from offhook.core.errors import Private
from offhook.core.events import Event
from offhook.core.languages import language
from offhook.runtime.transport import ReplyView, TurnListener
from offhook.transports.leg import Leg
from offhook.transports.limits import Limits
from offhook.transports.realtime import requests
from offhook.transports.realtime.input_buffer import InputBuffer
from offhook.transports.realtime.items import Item, Items
from offhook.transports.realtime.overrides import SessionOverrides
from offhook.transports.realtime.requests import MAX_EVENT
from offhook.transports.realtime.response import Response
from offhook.transports.realtime.rules import Plan, Rules
from offhook.transports.realtime.wire import Fault, Json, checked, new_id

log = logging.getLogger(__name__)

MAX_WAITING = 16 * 2**20  # characters of events not yet dealt with
_OVERHEAD = 100  # counted for each of them, so that empty ones are bounded too
_DRAIN_POLL = 0.1


class Translator(TurnListener):
    """The protocol, on either of its two transports. `attach` it once the call has opened."""

    def __init__(self, rules: Rules, plan: Plan, write: Callable[[Event], None]) -> None:
        self.response: Response | None = None
        self._rules = rules
        self._plan = plan  # the session's. A response may have its own
        self._write = write
        self._metadata: Json | None = None
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._waiting = 0
        self._counted = Tokens(0, 0)
        self._cut_off = False  # the speech that is open has cancelled a response
        self._stopped: str | None = None  # a response ended by truncation, so a cancel may follow
        self._error = ""  # the call's latest
        self._turn_lost = False  # the last turn was lost, and the client has yet to ask for a reply
        self._apology: Literal["due", "playing"] | None = None
        self._loop = asyncio.get_running_loop()
        self._active_at = self._audio_at = self._loop.time()
        self._audio_seconds = 0.0  # received, as of a drain's latest check

    def attach(self, leg: Leg) -> None:
        """The server's own greeting is left out. One from the start hook is said."""
        session = self.session = leg.session
        call = session.call
        call.greeting = "" if call.greeting == leg.host.settings.greeting else call.greeting
        self._items = Items(call.history, self.send)
        self._input = InputBuffer(leg, self._items, self.send)
        self._overrides = SessionOverrides(call, lambda: session.current_reply)
        self._configure(self._plan)
        session.listeners.append(self._on_event)
        self.send("session.created", session=self._plan.config.shown(call.id))
        leg.spawn(self._run())
        leg.spawn(self._expire(leg))

    def send(self, type: str, /, **fields: Any) -> None:
        self._write({"type": type, "event_id": new_id("event"), **fields})

    def refuse(self, fault: Fault, event_id: str | None = None) -> None:
        about = {"code": fault.code, "param": fault.param, "event_id": event_id}
        self.send("error", error={"type": "invalid_request_error", "message": str(fault), **about})

    # From the client

    def receive(self, message: str | bytes) -> None:
        self._inbox.put_nowait(message)
        self._waiting += len(message) + _OVERHEAD

    @property
    def has_room(self) -> bool:
        """Whether more events may be received."""
        return self._waiting < MAX_WAITING

    async def _run(self) -> None:
        """Deal with the client's events, strictly in order."""
        while True:
            message = await self._inbox.get()
            self._waiting -= len(message) + _OVERHEAD
            event: Json = {}
            try:
                event = requests.read_bounded(message, "the event")
                await self._obey(event, len(message))
            except Fault as fault:
                given = event.get("event_id")
                self.refuse(fault, given[:512] if isinstance(given, str) else None)
            await asyncio.sleep(0)

    async def _obey(self, event: Json, size: int) -> None:
        turn_control = self.session.turn_control
        match name := str(event.get("type"))[:100]:
            case "input_audio_buffer.append":
                await self.append(checked(requests.Append, event).audio)
            case _ if size > MAX_EVENT:
                raise Fault("invalid_event", f"{name} may have at most {MAX_EVENT:,} characters")
            case "input_audio_buffer.commit":
                checked(requests.Request, event)
                await self._input.commit()
            case "input_audio_buffer.clear":
                checked(requests.Request, event)
                self._cut_off = False
                self._input.clear()
            case "output_audio_buffer.clear":
                checked(requests.Request, event)
                self.clear_output()
            case "session.update":
                config = self._plan.config.updated(checked(requests.Update, event).session)
                self._configure(await self._rules.agree(config, self._overrides.agent))
                self.send("session.updated", session=self._plan.config.shown(self.session.call.id))
                turn_control.reconsider()
            case "conversation.item.create":
                request = checked(requests.Create, event)
                self._rules.check_item(request.item, self._overrides.agent)
                self._items.create(request.item, request.previous_item_id)
                self._active_at, self._turn_lost = self._loop.time(), False
                turn_control.reconsider()
            case "conversation.item.retrieve":
                item = self._items.find(checked(requests.ItemRequest, event).item_id, "retrieve")
                self.send("conversation.item.retrieved", item=item.body)
            case "conversation.item.delete":
                item = self._items.find(checked(requests.ItemRequest, event).item_id, "delete")
                if self.response and self.response.item is item:
                    self.stop()
                self._items.delete(item)
                turn_control.reconsider()
            case "conversation.item.truncate":
                self._truncate(checked(requests.Truncate, event))
            case "response.create":
                await self._respond(checked(requests.Respond, event).response)
            case "response.cancel":
                self._cancel(checked(requests.Cancel, event).response_id)
            case _:
                why = f"this server does not support the event {name!r}"
                raise Fault("invalid_event", why, "type")

    async def append(self, audio: str) -> None:
        await self._input.append(audio)

    def clear_output(self) -> None:
        raise Fault("invalid_event", "output_audio_buffer.clear is only for WebRTC", "type")

    def stop(self) -> None:
        if self.response:
            self.response.reason = "client_cancelled"
            self.session.turn_control.cancel()

    def cut(self, item: Item, ms: int) -> None:
        self._items.truncate(item, ms / 1000)
        self.send("conversation.item.truncated", item_id=item.id, content_index=0, audio_end_ms=ms)

    def _configure(self, plan: Plan) -> None:
        self._plan = plan
        self._input.configure(plan.config.audio.input)
        self._overrides.configure_input(plan.config.audio.input)
        if not self.response:
            self._prepare(plan, None)

    def _prepare(self, plan: Plan, metadata: Json | None) -> None:
        self._metadata = metadata
        self.text_only = plan.config.output_modalities == ["text"]
        self._overrides.configure_output(plan)

    async def _respond(self, overrides: requests.Overrides) -> None:
        plan = self._plan
        if changes := overrides.changes:
            config = plan.config.updated(changes, "response")
            plan = await self._rules.agree(config, self._overrides.agent, "response")
        if self._apology == "playing":  # the client has its own answer to the failure
            self.stop()
        if self.response:
            raise Fault(
                "conversation_already_has_active_response",
                f"Conversation already has an active response in progress: {self.response.id}. "
                "Wait for its response.done.",
            )
        self._prepare(plan, overrides.metadata)
        turn_lost, self._turn_lost = self._turn_lost, False
        if turn_lost:
            self.session.call.say(language(self.session.call.language).talk.apology)
        else:
            self.session.turn_control.request()

    def _cancel(self, id: str | None) -> None:
        stopped, self._stopped = self._stopped, None
        if self.response and id in (None, self.response.id):
            self.stop()
        elif not (stopped and id in (None, stopped)):
            why = "Cancellation failed: no active response found"  # clients match these words
            raise Fault("response_cancel_not_active", why)

    def _truncate(self, request: requests.Truncate) -> None:
        item = self._items.find(request.item_id, "truncate")
        playing = self.response if self.response and self.response.item is item else None
        if not (item.cut or (playing and item.seconds)):
            raise Fault("invalid_value", "only the assistant's audio can be truncated", "item_id")
        if request.audio_end_ms > (length := round(1000 * item.seconds)) + 1:
            why = f"Audio content of {length}ms is already shorter than {request.audio_end_ms}ms"
            raise Fault("invalid_value", why, "audio_end_ms")
        if playing:
            self._stopped = playing.id
            self.stop()
        self.cut(item, request.audio_end_ms)
        self.session.turn_control.reconsider()

    # From the call

    def speech_began(self) -> None:
        self._input.speech_began()

    def speech_ended(self, said: str) -> None:
        self._input.speech_ended(said)
        if said:
            self._active_at, self._cut_off, self._turn_lost = self._loop.time(), False, False
        elif self._cut_off:
            self._loop.call_soon(self._answer_again)  # unless its words turn out to be lost

    def speech_lost(self) -> None:
        """A client that asks for each reply itself gets the apology when it asks."""
        self._input.speech_lost(self._error)
        self._cut_off, self._turn_lost = False, not self.session.call.turns.respond
        self._apologise(not (self._turn_lost or self.text_only))

    def _answer_again(self) -> None:
        """A cough has cost the caller their answer. A chat agent can safely be asked again."""
        cut_off, self._cut_off = self._cut_off, False
        again = self.session.call.turns.respond and isinstance(self._overrides.agent, ChatAgent)
        if cut_off and again and not self.response:
            self.session.turn_control.request()

    def _apologise(self, aloud: bool) -> None:
        """Say whether the call is to apologise for the failure that it has just told of."""
        self.apologies = aloud
        if aloud and not self._apology:
            self._apology = "due"

    def reply_began(self, reply: ReplyView, idle: bool) -> None:
        if idle:
            self._input.timed_out()
        self._apology = "playing" if self._apology else None
        config = self._overrides.plan.config
        self.response = Response(reply, config, self._metadata, self._items, self.send)

    def reply_ended(self, reply: ReplyView) -> None:
        if not self.response:
            return
        call, before = self.session.call, self._counted
        self._counted = now = Tokens(  # the totals fall when an estimate is corrected
            max(before.prompt, call.usage.prompt_tokens),
            max(before.completion, call.usage.completion_tokens),
        )
        used = Tokens(now.prompt - before.prompt, now.completion - before.completion)
        self._cut_off = reply.cancelled and self.response.reason == "turn_detected"
        body = self.response.finish(self._overrides.outcome(reply), used)
        if self._plan.config.tracing:
            trace = {name: body[name] for name in ("id", "status", "usage")}
            tracing = self._plan.config.model_dump_json(include={"tracing"})[:2000]
            with self.session.context():
                log.info("response %s, %s", json.dumps(trace), Private(tracing))
        self.response, self._active_at = None, self._loop.time()
        self._prepare(self._plan, None)
        apologised, self._apology = self._apology == "playing", None
        if reply.error and not (reply.cancelled or apologised):
            self._apologise(not (reply.text_only or self.text_only))

    def sounded(self) -> None:
        """Another frame of the reply has left."""
        if self.response:
            self.response.sounded()

    def _on_event(self, event: Event) -> None:
        """Clients give up at an `error` event, so only a failure that ends the call makes one."""
        if event["type"] == "word" and self.response:
            self.response.words(event["text"])
        elif event["type"] == "error":
            self._error = event["message"]
        elif event["type"] == "hangup" and event["reason"] == "error":
            nothing = dict.fromkeys(("code", "param", "event_id"))
            self.send("error", error={"type": "server_error", "message": self._error, **nothing})

    # The end of a session

    async def _expire(self, leg: Leg) -> None:
        """Close the session at its age limit, or once it is idle in a drain."""
        try:
            async with asyncio.timeout(leg.host.limits.realtime_session):
                await leg.host.draining.wait()
                while not self._idle(leg.host.limits):
                    await asyncio.sleep(_DRAIN_POLL)
            why = "the server is restarting and this session was idle; connect again"
        except TimeoutError:
            why = "a session lasts at most 60 minutes"
        self.refuse(Fault("session_expired", why))
        leg.end("expired")

    def _idle(self, limits: Limits) -> bool:
        """Clients stream silence and send updates all the time, so neither counts as activity."""
        session, now = self.session, self._loop.time()
        if session.turn_control.position != self._audio_seconds:
            self._audio_seconds, self._audio_at = session.turn_control.position, now
        if self._items.awaits_output:
            limit = limits.drain_tool
        elif self._items.last_id or self._audio_seconds:
            limit = limits.drain_idle
        else:
            limit = limits.drain_unused
        if session.settled:
            return now - self._active_at >= limit
        # A manual turn stays open for ever once its audio stops. Until then `max_turn` bounds it.
        left_open = session.call.turns.manual and not (self.response or session.working)
        still = now - max(self._active_at, self._audio_at)
        return left_open and still >= max(limit, limits.drain_open_turn)
