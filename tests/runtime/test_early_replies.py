"""Work that begins before the recogniser has finished, and phrases that need no work."""

import asyncio

import pytest

import offhook
from offhook.core.recogniser import Transcript
from offhook.core.synthesizer import ReusableClause
from offhook.runtime.openings import Openings
from offhook.testing import Conversation, ScriptedChat, tool_call
from offhook.testing.speech import ToldRecogniser


class Slow(ToldRecogniser):
    def flush(self, mark):
        self.mark = mark


class Call:
    def __init__(self):
        self.asked, self.recogniser = [], Slow()

        @offhook.speculative
        async def agent(call, said):
            self.asked.append(said)
            yield f"Heard {said}"

        self.caller = Conversation(agent, recogniser=self.recogniser)

    async def turn(self, partial, final, stable=None):
        """Returns what the agent was asked before the final came, and what was then said."""
        self.asked.clear()
        await self.caller.noise(0.5)
        self.recogniser.out.put_nowait(Transcript("partial", partial, stable=stable))
        await self.caller.noise(0.1)
        assert not self.asked
        await self.caller.wait(1.0)
        early = list(self.asked)
        assert self.caller.session.state != "speaking"
        self.recogniser.out.put_nowait(Transcript("final", final, mark=self.recogniser.mark))
        return early, await self.caller.listen()


TEA, COFFEE = "I would like a tea, please.", "I would like a coffee, please."


async def test_a_partial_starts_the_reply_and_the_final_releases_it():
    async with (call := Call()).caller as caller:
        assert await call.turn(TEA, "i would like a tea, please") == ([TEA], f"Heard {TEA}")
        assert call.asked == [TEA] and caller.call.history[0]["content"] == TEA


async def test_a_wrong_guess_leaves_no_trace_and_stops_the_next():
    async with (call := Call()).caller as caller:
        assert await call.turn(TEA, COFFEE) == ([TEA], f"Heard {COFFEE}")
        assert [message["content"] for message in caller.call.history] == [
            COFFEE,
            f"Heard {COFFEE}",
        ]
        assert (await call.turn(TEA, COFFEE, stable=True))[0] == [TEA]
        assert (await call.turn(TEA, TEA))[0] == []
        assert (await call.turn(TEA, TEA))[0] == [TEA]


@pytest.mark.parametrize(
    ("partial", "final"),
    [
        ("Please send 1.50 dollars.", "Please send 150 dollars."),
        ("That is all, thank you.", "That is all, thank you?"),
        ("Ship it to the us.", "Ship it to the US."),
    ],
)
async def test_a_mark_or_a_capital_can_change_the_meaning(partial, final):
    async with (call := Call()).caller:
        assert await call.turn(partial, final, True) == ([partial], f"Heard {final}")


@pytest.mark.parametrize(("partial", "stable"), [("I would like a", None), (TEA, False)])
async def test_an_unfinished_partial_starts_nothing(partial, stable):
    async with (call := Call()).caller:
        assert await call.turn(partial, TEA, stable) == ([], f"Heard {TEA}")


async def test_a_model_with_a_cache_reads_the_words_as_they_come():
    class Reading:
        def __init__(self):
            self.read, self.stream = [], ScriptedChat("Yes.").stream

        async def read_ahead(self, messages, tools):
            self.read.append([message["content"] for message in messages])
            raise RuntimeError("this is no reason to fail the call")

    chat = Reading()
    async with Conversation(offhook.ChatAgent("Be brief."), chat=chat, greeting="Hi.") as caller:
        await caller.listen()
        await caller.noise(0.2)
        caller.recogniser.out.put_nowait(Transcript("partial", "Is it", stable=False))
        assert await caller.say("Is it open?") == "Yes."
    assert chat.read == [["Be brief.", "Hi.", ""], ["Be brief.", "Hi.", "Is it"]]


def test_an_opening_is_common_only_once_three_calls_have_heard_it():
    openings = Openings()
    assert [openings.is_common("Sure,", call) for call in "aaabbcd"] == [False] * 5 + [True] * 2


async def test_a_filler_may_be_kept_and_the_answer_may_not():
    async def look_up() -> str:
        """Look it up."""
        await done.wait()
        return "open"

    done, chat = asyncio.Event(), ScriptedChat(tool_call("look_up"), "It is open.")
    agent = offhook.ChatAgent(tools=[look_up], filler="One moment.")
    async with Conversation(agent, chat=chat) as caller:
        await caller.speak("Is it open?")
        await caller.wait(3)
        done.set()
        await caller.listen()
    kept = [(text, isinstance(text, ReusableClause)) for text, _ in caller.synthesizer.clauses]
    assert kept == [("One moment.", True), ("It is open.", False)]
