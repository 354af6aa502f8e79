"""The turn machine under random events, alone and inside a whole call."""

import asyncio
import random
from dataclasses import replace

import pytest

import offhook
from offhook.core.languages import language
from offhook.core.recogniser import Transcript
from offhook.core.turn_options import TurnOptions
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.turns.reply_state import Say
from offhook.testing import Conversation

TEXTS = ["", "Mm-hm.", "Yes.", "Stop.", "A latte with", "um", "A tea please.", "so"]


class World:
    """Obeys a machine's commands, and checks that each one makes sense."""

    def __init__(self, rng, client_driven=False):
        self.rng, self.now, self.reply, self.marks, self.over = rng, 0.0, None, [], False
        self.typed = self.answered = 0
        self.states = []
        self.client_driven, self.requested, self.speaking = client_driven, False, False
        self.machine = TurnMachine(0.0, TurnOptions(max_turn=8), language("en"))
        self.machine.speculative = rng.random() < 0.5

    def decide(self):
        for _ in range(10):
            if self.over or not (commands := self.machine.decide(self.now)):
                live = [s.phase for s in self.states if s.phase not in ("done", "cancelled")]
                assert live == ([self.reply] if self.reply else [])
                deadline = self.machine.deadline
                assert self.over or deadline is None or deadline > self.now
                return
            for command in commands:
                self.execute(command)
        raise AssertionError("the machine does not come to rest")

    def execute(self, command):
        steps = {
            do.StartReply: ({None}, "held"),
            do.PlayReply: ({"held"}, "playing"),
            do.PauseReply: ({"playing"}, "paused"),
            do.ResumeReply: ({"paused"}, "playing"),
            do.DropReply: ({"held"}, None),
            do.CancelReply: ({"playing", "paused"}, None),
            do.HangUp: ({None}, None),
        }
        if type(command) in steps:
            before, after = steps[type(command)]
            assert self.reply in before, command
            self.reply = after
        match command:
            case do.FlushStt(mark):
                self.marks.append(mark)
            case do.SpeechStarted():
                assert not self.speaking
                self.speaking = True
            case do.ResetStt(said):
                assert self.speaking or not said
                self.marks.clear()
                self.speaking = False
            case do.AddToHistory():
                assert self.reply != "held"
            case do.StartReply(reply):
                self.states.append(reply)
                self.answered += (reply.said or "").count("typed")
                self.requested &= bool(reply.said or reply.say)
            case do.HangUp():
                self.over = True

    def frames(self, count, voiced):
        for _ in range(count):
            self.now += 0.02
            self.machine.frame(voiced, asked=self.rng.random() < 0.3)
            self.decide()

    def engines(self):
        if self.marks:
            kind = self.rng.choice(["final"] * 8 + ["partial", "end_of_turn"])
            mark = self.marks.pop(0) if kind == "final" else None
            self.machine.transcript(Transcript(kind, self.rng.choice(TEXTS), mark=mark))
        elif self.reply == "playing":
            self.reply = None
            self.machine.reply_ended(self.now)

    def type(self):
        self.typed += 1
        self.machine.typed("typed")

    def request(self):
        self.requested = True
        self.machine.request()

    def configure(self):
        self.machine.options = replace(
            self.machine.options,
            barge_in=self.rng.choice(["decide", "onset", "never"]),
            respond=self.rng.random() < 0.6,
            manual=self.rng.random() < 0.3,
            grace=self.rng.choice([0, 1]),
        )

    def anything(self):
        machine, rng = self.machine, self.rng
        actions = {
            lambda: self.frames(rng.choice([2, 15, 60, 150]), True): 20,
            lambda: self.frames(rng.choice([3, 8, 30, 70]), False): 30,
            self.engines: 30,
            self.type: 3,
            machine.reply_ready: 8,
            machine.reply_uninterruptible: 3,
            lambda: machine.say(Say("Hello.")): 2,
            lambda: machine.hang_up(rng.random() < 0.8): 1,
            lambda: machine.digit(rng.choice("12#"), self.now): 3,
            machine.recogniser_failed: 1,
            lambda: machine.typing(self.now): 1,
        }
        if self.client_driven:
            actions |= {
                self.configure: 8,
                self.request: 5,
                machine.commit: 6,
                machine.cancel: 4,
                machine.reconsider: 4,
                lambda: machine.clear(self.now): 2,
            }
        rng.choices(list(actions), list(actions.values()))[0]()
        self.decide()


@pytest.mark.parametrize("client_driven", [False, True])
def test_never_two_replies_and_never_stuck(client_driven):
    for seed in range(400):
        world = World(random.Random(seed), client_driven)
        for _ in range(60):
            world.anything()
        for _ in range(200):
            if world.over or world.machine.settled:
                break
            world.engines()
            world.decide()
            world.frames(10, False)
        else:
            raise AssertionError(f"stuck with seed {seed}")
        assert world.over or (world.answered == world.typed and not world.requested), seed


@pytest.mark.parametrize("seed", range(25))
async def test_the_history_is_always_what_was_heard(seed):
    rng = random.Random(seed)

    async def agent(call, said):
        for _ in range(rng.randrange(12)):
            yield rng.choice(["Some ", "words ", "here. ", "Really? ", "well, "])
            await asyncio.sleep(0)

    async with Conversation(offhook.speculative(agent) if seed % 2 else agent) as caller:
        for _ in range(25):
            match rng.randrange(8):
                case 0 | 1 | 2:
                    await caller.speak(rng.choice(TEXTS))
                case 3:
                    await caller.noise(rng.uniform(0.05, 1))
                case 4:
                    caller.session.receive('{"type": "text", "text": "typed"}')
                case 5:
                    caller.call.say("An announcement.")
            await caller.wait(rng.choice([0, 0.2, 0.6, 1.5]))
        await caller.listen()
        assert caller.synthesizer.open_streams == 0

    expected, captions = [], {}
    for event in caller.events:
        match event:
            case {"type": "transcript", "final": True, "text": text} if text:
                expected.append({"role": "user", "content": text})
            case {"type": "word", "turn": turn, "text": text}:
                captions[turn] = captions.get(turn, "") + text
            case {"type": "reply", "text": text} | {"type": "interruption", "heard": text} if text:
                played = captions.pop(event["turn"]).split()
                assert text.split() in (played, played[:-1])  # the last may only have begun
                expected.append({"role": "assistant", "content": text})
    notes = "(Earlier, while listening"
    assert [m for m in caller.call.history if not m["content"].startswith(notes)] == expected
