"""The caller's moves in one call. Each is judged by ear and by what the chat service was asked."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from benchmarks import replies, scoring
from benchmarks.material import Clip
from benchmarks.servers import Running
from benchmarks.standins import FIRST_TOKEN, StandIns
from offhook.client.caller import Spoken
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError

ANSWER_WAIT = 8.0
"""Seconds after which a turn counts as unanswered."""
VERDICT_WAIT = 2.2
"""Seconds from the end of a sound made over the agent, by which it must be talking again."""
_REPLY_WAIT = 30.0
_TIME_TO_STOP = 0.8  # seconds into a clip for which sound may still be of the reply before


@dataclass
class Turn:
    clip: Clip
    wait: float | None = None
    """None if it was talked over or never answered."""
    talked_over: bool = False
    heard: str = ""
    longest_silence: float = 0.0
    gaps: int = 0
    late_packets: int = 0
    stages: dict[str, int] = field(default_factory=dict)
    """offhook's own account of the wait, in milliseconds."""
    generator_cpu: float = 0.0

    @property
    def answered(self) -> bool:
        return self.talked_over or self.wait is not None


@dataclass
class Overlap:
    """What came of a sound made while the agent talked."""

    clip: Clip
    last_sound: float
    """Seconds from its first packet to the agent's last audible one."""
    talking: bool
    """The same reply was playing at the end."""
    new_turn: bool
    """A new chat request was waiting at the end."""
    stops: int
    longest_silence: float


class Conversation:
    def __init__(self, caller: Caller, services: StandIns, opener: Clip) -> None:
        self._caller = caller
        self._services = services
        self._opener = opener
        self._story_ends = 0.0
        self._heard = ""

    async def greeting(self) -> None:
        await self._sound_within(ANSWER_WAIT, since=0.0)
        await self._quiet(_REPLY_WAIT)

    async def warm_up(self, reply: str = "Hello.", like: Clip | None = None) -> None:
        """One turn that is not measured, so that no first use of a model is. It is as loud as
        the clip that it is `like`."""
        samples = self._opener.samples
        opener = replace(
            self._opener, samples=samples * (like.samples.std() / samples.std() if like else 1)
        )
        for _ in range(3):
            if (await self.turn(opener, reply)).answered:
                return
        raise OffhookError("three turns in a row got no answer")

    async def turn(self, clip: Clip, reply: str = "", listen: float = _REPLY_WAIT) -> Turn:
        """Say a clip and hear the reply, for at most `listen` seconds."""
        caller, turn = self._caller, Turn(clip)
        self._services.reply = reply
        events, began, worked = len(caller.events), time.monotonic(), time.process_time()
        still_talking = bool(self._sounds_since(time.monotonic() - scoring.NATURAL_PAUSE))
        said = await self._say(clip)
        first = await self._sound_within(ANSWER_WAIT, said.last)
        # Sound that comes sooner than a first token can was begun before the clip ended.
        start = said.first + (_TIME_TO_STOP if still_talking else 0.0)
        turn.talked_over = bool(scoring.sounds(caller.packets, start, said.last + FIRST_TOKEN))
        if first is not None:
            last = await self._quiet(listen)
            cut_short = turn.talked_over or last - first < 0.035 * len(reply)
            if cut_short and await self._sound_within(2.0, last):
                last = await self._quiet(listen)
            if not turn.talked_over:
                turn.wait = first - said.last
                silences = scoring.silences(caller.packets, first, last)
                turn.longest_silence = max(silences, default=0.0)
                turn.gaps = scoring.gaps(caller.packets, first, last)
                turn.late_packets = scoring.late_packets(caller.packets, first, last)
                reports = [e for e in caller.events[events:] if e.get("type") == "latency"]
                turn.stages = reports[0]["stages"] if reports else {}
        turn.generator_cpu = (time.process_time() - worked) / (time.monotonic() - began)
        if asked := [request for request in self._services.requests if request.at > said.first]:
            turn.heard = scoring.said_this_turn(asked[-1].messages, reply)
            # A reply that never sounded leaves two turns side by side in the request.
            turn.heard = turn.heard.removeprefix(self._heard).strip() or turn.heard
            self._heard = turn.heard
        return turn

    async def talk_over(self, clip: Clip, sentences: int, watch: float = VERDICT_WAIT) -> Overlap:
        """Play a clip over a story of so many sentences, and watch for some seconds more."""
        packets, services = self._caller.packets, self._services
        await self._get_talking(sentences, clip.seconds + watch)
        with services.holding():
            said = await self._say(clip)
            await asyncio.sleep(watch)
            now = time.monotonic()
            new_turn = any(request.open for request in services.requests if request.at > said.first)
        sounds = self._sounds_since(said.first) or [said.first]
        talking = now - sounds[-1] < scoring.NATURAL_PAUSE
        silences = [*scoring.silences(packets, said.first - 0.2, now), now - sounds[-1]]
        if not talking:  # if it becomes a turn, the answer is the story anew
            await self._story_starts(sentences, now)
        elif new_turn:
            self._story_ends = 0.0
        stops = sum(silence > scoring.NATURAL_PAUSE for silence in silences)
        return Overlap(clip, sounds[-1] - said.first, talking, new_turn, stops, max(silences))

    async def _get_talking(self, sentences: int, seconds: float) -> None:
        """Return in the middle of a word, with at least `seconds` of the story to come."""
        self._services.reply = replies.story(sentences)
        for _ in range(4):
            if self._story_ends - time.monotonic() > seconds and await self._sound_within(1.0):
                return
            with self._services.holding():
                await self._say(self._opener)
                await self._quiet(2.0)
            await self._story_starts(sentences, time.monotonic())
        raise OffhookError("the agent could not be got to talk")

    async def _story_starts(self, sentences: int, since: float) -> None:
        first = await self._sound_within(ANSWER_WAIT / 2, since)
        self._story_ends = first + sentences * replies.SENTENCE_SECONDS if first else 0.0
        await asyncio.sleep(0.6)

    async def _say(self, clip: Clip) -> Spoken:
        self._services.expect(clip)
        return await self._caller.play(clip.samples, speech_level=0.0)

    def _sounds_since(self, start: float) -> list[float]:
        return scoring.sounds(self._caller.packets, start, time.monotonic())

    async def _sound_within(self, seconds: float, since: float | None = None) -> float | None:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._caller.audible(since), seconds)
        return None

    async def _quiet(self, within: float) -> float:
        """When the agent last sounded, once it is quiet or the time is up."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._caller.quiet(scoring.NATURAL_PAUSE), within) or 0.0
        return time.monotonic()


@dataclass(frozen=True)
class Dial:
    """`async with dial() as conversation` is one call."""

    server: Running
    services: StandIns
    opener: Clip

    @asynccontextmanager
    async def __call__(self, kind: type[Caller] = Caller) -> AsyncIterator[Conversation]:
        async with self.server.caller(kind) as caller:
            await asyncio.sleep(0.5)  # a pipeline may start only once the line is up
            yield Conversation(caller, self.services, self.opener)
