"""Whole calls on a virtual clock: turns, barge-in, history and failures."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

import offhook
from offhook.core.errors import BackendError
from offhook.core.recogniser import Transcript
from offhook.testing import Conversation, ScriptedChat
from offhook.testing.conversation import QUIET, SOUND
from tests.support.calls import APOLOGY, STORY, contents, of, recording, teller
from tests.support.light import parrot


async def test_the_default_greeting_is_in_the_call_s_language():
    async with Conversation(parrot, greeting="Hello! How can I help?", language="es-MX") as caller:
        assert "Hola" in await caller.listen()


async def test_greeting_turn_and_history():
    async with Conversation(parrot, greeting="Hello there.") as caller:
        assert await caller.listen() == "Hello there."
        assert await caller.say("Good day.") == "You said Good day."
    assert caller.call.history == [
        {"role": "assistant", "content": "Hello there."},
        {"role": "user", "content": "Good day."},
        {"role": "assistant", "content": "You said Good day."},
    ]
    (latency,) = of(caller, "latency")
    assert sum(latency["stages"].values()) == latency["total_ms"]
    states = [event["state"] for event in of(caller, "state")]
    assert states[-4:] == ["hearing", "thinking", "speaking", "listening"]


# Text boundaries


async def test_a_sentence_is_spoken_while_the_agent_pauses_but_a_price_is_held():
    go_on = asyncio.Event()

    async def agent(call, said):
        yield "I will check that."
        await go_on.wait()
        go_on.clear()
        yield " It is $18."
        await go_on.wait()
        yield "75 a visit."

    async with Conversation(agent) as caller:
        await caller.speak("How much?")
        await caller.wait(3)
        assert contents(caller)[-1] == "I will check that."
        go_on.set()
        await caller.wait(3)
        assert "18" not in contents(caller)[-1]
        go_on.set()
        await caller.listen()
    assert contents(caller)[-1] == "I will check that. It is $18.75 a visit."


async def test_markup_is_not_spoken_but_stays_in_the_history():
    async def agent(call, said):
        yield "That is **$2,500** today."

    async with Conversation(agent) as caller:
        await caller.say("Price?")
        spoken = " ".join(text for text, _ in caller.synthesizer.clauses)
    assert "*" not in spoken and "dollars" in spoken
    assert contents(caller)[-1] == "That is **$2,500** today."


# Barge-in


async def test_barge_in_silences_at_once_and_ends_all_work():
    closed = asyncio.Event()

    async def agent(call, said):
        if "story" not in said:
            yield "Stopped."
            return
        try:
            for n in "abcdefghij":
                yield f"This is the clause called {n}{n}. "
            yield "Half a"
            await asyncio.Event().wait()
        finally:
            closed.set()

    async with Conversation(agent) as caller:
        await caller.speak("A story.")
        await caller.listen(words=8)
        fade, after = await caller.tick(SOUND), await caller.tick(SOUND)
        assert np.abs(fade[:20]).max() > 0.2 > 0.01 > np.abs(fade[-10:]).max()
        assert after is None
        begun = len(caller.synthesizer.clauses)
        assert await caller.say("Stop.") == "Stopped."
        assert closed.is_set() and caller.synthesizer.open_streams == 0
        assert begun < 10
        assert [text for text, _ in caller.synthesizer.clauses[begun:]] == ["Stopped."]


async def test_history_keeps_only_what_was_played():
    async with Conversation(teller) as caller:
        await caller.speak("A story.")
        await caller.listen(words=5)
        await caller.say("Wait a moment.")
    assert contents(caller) == ["A story.", "One is first. Two comes", "Wait a moment.", "Stopped."]
    (cut,) = of(caller, "interruption")
    assert cut["heard"] + cut["unheard"] == STORY
    assert caller.call.usage.interruptions == 1


async def test_a_long_interruption_cancels_before_it_ends():
    async with Conversation(teller) as caller:
        await caller.speak("A story.")
        await caller.listen(words=2)
        await caller.speak("That is not at all what I")
        assert of(caller, "interruption")


@pytest.mark.parametrize("sound", ["Mm-hm.", "Yeah.", "Uh-huh", "Oh, okay.", "I see.", None])
async def test_a_backchannel_or_a_cough_pauses_and_the_reply_resumes(sound):
    async with Conversation(teller) as caller:
        await caller.speak("A story.")
        await caller.listen(words=4)
        await (caller.speak(sound) if sound else caller.noise())
        assert await caller.tick(QUIET) is None
        await caller.listen()
    assert contents(caller) == ["A story.", STORY]
    assert "".join(event["text"] for event in of(caller, "word")) == STORY


@pytest.mark.parametrize("words", ["No.", "Stop.", "Wait.", "Yeah, but why?", "Huh?", "Five."])
async def test_real_words_cancel(words):
    async with Conversation(teller) as caller:
        await caller.speak("A story.")
        await caller.listen(words=4)
        assert await caller.say(words) == "Stopped."


@pytest.mark.parametrize(
    ("language", "words", "turn"),
    [("en", "Yes.", True), ("en", "Um...", False), ("es", "Sí.", True), ("es", "Eh...", False)],
)
async def test_yes_answers_a_question(language, words, turn):
    greeting = "Milk with that? We have all the usual kinds here."
    async with Conversation(parrot, greeting=greeting, language=language) as caller:
        await caller.listen(words=4)
        await caller.say(words)
    assert (words in contents(caller)) == turn


async def test_a_cough_before_the_answer_does_not_lose_it():
    go_on = asyncio.Event()

    async def slow(call, said):
        await go_on.wait()
        yield "Here it is."

    async with Conversation(slow) as caller:
        await caller.speak("Tell me.")
        await caller.wait(1)
        await caller.noise()
        go_on.set()
        assert await caller.listen() == "Here it is."


async def test_endless_noise_does_not_keep_the_agent_quiet():
    async with Conversation(teller) as caller:
        await caller.speak("A story.")
        await caller.listen(words=2)
        await caller.noise(10)
        assert contents(caller) == ["A story.", STORY]


async def test_an_uninterruptible_reply_plays_out_and_the_caller_is_answered_after():
    async def agent(call, said):
        if "story" in said:
            call.uninterruptible()
        yield STORY if "story" in said else f"Then {said}"

    async with Conversation(agent) as caller:
        await caller.speak("A story.")
        await caller.listen(words=2)
        await caller.say("Stop that.")
    assert contents(caller) == ["A story.", STORY, "Stop that.", "Then Stop that."]


# Start early, commit late


async def test_a_reply_begun_at_a_pause_leaves_no_trace():
    asked = []
    async with Conversation(recording(asked, early=True)) as caller:
        await caller.speak("A latte.")
        await caller.wait(0.3)
        assert asked == ["A latte."] and caller.synthesizer.clauses
        await caller.say("Large please.")
    assert contents(caller) == ["A latte. Large please.", "Fine."]
    assert caller.call.usage.wasted_replies == 1
    assert not of(caller, "interruption") and len(of(caller, "word")) == 1


@pytest.mark.parametrize(("early", "allowed"), [(False, True), (True, False)])
async def test_nothing_runs_early_without_consent(early, allowed):
    asked = []
    async with Conversation(recording(asked, early)) as caller:
        caller.call.turns = replace(caller.call.turns, speculate=allowed)
        await caller.speak("A latte.")
        await caller.wait(0.3)
        await caller.say("Large please.")
    assert asked == ["A latte. Large please."]


async def test_wasted_replies_are_capped():
    asked = []
    async with Conversation(recording(asked, early=True)) as caller:
        for _ in range(8):
            await caller.speak("More.")
            await caller.wait(0.3)
        await caller.listen()
    assert len(asked) == caller.call.turns.max_wasted + 1


@pytest.mark.parametrize(
    "start", ["A latte with", "A latte and.", "It is, um", "My number is 555-12."]
)
async def test_an_unfinished_phrase_is_waited_for(start):
    async with Conversation(parrot) as caller:
        await caller.speak(start)
        await caller.wait(1.8)
        assert await caller.say("Oat milk.") == f"You said {start} Oat milk."


async def test_a_recogniser_may_end_the_turn_itself():
    async with Conversation(parrot) as caller:
        await caller.speak("With")
        await caller.wait(0.2)
        caller.recogniser.out.put_nowait(Transcript("end_of_turn", "With"))
        await caller.wait(0.2)
        assert of(caller, "word")


# Time and other ways in


async def test_a_turn_ends_on_a_timer_when_frames_stop():
    async with Conversation(parrot) as caller:
        await caller.speak("Hello there.")
        for _ in range(100):
            caller.clock.advance(0.02)
            await asyncio.sleep(0)
        assert contents(caller) == ["Hello there."]


async def test_a_stall_of_the_input_does_not_split_the_turn():
    async with Conversation(parrot) as caller:
        await caller.speak("One.")
        await caller.wait(0.3)
        caller.clock.advance(0.4)
        await asyncio.sleep(0)
        caller.session.push_audio(np.tile(SOUND, 20))
        assert await caller.say("Two.") == "You said One. Two."


async def test_typed_text_needs_no_audio():
    async with Conversation(parrot) as caller:
        caller.session.receive('{"type": "text", "text": "hi"}')
        for _ in range(100):
            await asyncio.sleep(0)
            caller.clock.advance(0.02)
            caller.session.pull_frame()
        assert contents(caller) == ["hi", "You said hi"]


async def test_a_key_stops_the_prompt_and_is_delivered():
    async with Conversation(parrot, greeting=STORY) as caller:
        await caller.listen(words=3)
        assert await caller.press("2") == "You said 2"
    assert contents(caller)[0] == "One is first."


async def test_slow_digits_make_one_turn_with_no_idle_prompt():
    async with Conversation(parrot) as caller:
        caller.call.turns = replace(caller.call.turns, idle_prompt=8)
        for digit in "123456789012":
            caller.session.receive(f'{{"type": "dtmf", "digit": "{digit}"}}')
            await caller.wait(1)
        await caller.press("#")
        await caller.press("77")
    assert contents(caller)[::2] == ["123456789012", "77"]


async def test_an_idle_caller_is_prompted_and_then_hung_up_on():
    async with Conversation(parrot) as caller:
        await caller.wait(20)
        await caller.noise()  # no words: no turn, but the timer starts again
        await caller.wait(29)
        assert contents(caller) == []
        await caller.wait(4)
        assert contents(caller) == ["Are you still there?"]
        await caller.wait(27)
        assert caller.call.end_reason is None
        await caller.wait(5)
    assert caller.call.end_reason == "idle" and contents(caller)[-1].endswith("Goodbye.")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("{", "Invalid JSON"),
        ("[]", "object"),
        (b"\xff", "Invalid JSON"),
        ('{"type": "dance"}', "dance"),
        ('{"type": "text"}', "text"),
        ('{"type": "text", "text": "%s"}' % ("a" * 4001), "4000"),
        ('{"type": "dtmf", "digit": "12"}', "digit"),
        ("[" * 70_000, "65,536"),
    ],
    ids=range(8),
)
async def test_a_bad_message_gets_an_error_and_the_call_goes_on(message, cause):
    async with Conversation(parrot, strict=False) as caller:
        caller.session.receive(message)
        assert cause in of(caller, "error")[0]["message"]
        assert await caller.type("hi") == "You said hi"


# Failures


async def raising(call, said):
    yield "Let me see. "
    raise ValueError("no beans")


async def returning(call, said):
    return "text"


async def yielding_none(call, said):
    yield None


async def endless(call, said):
    while True:
        yield "<think>" + " " * 5000


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (raising, "ValueError: no beans"),
        (returning, "yields text"),
        (yielding_none, "NoneType"),
        (endless, "100,000"),
        (lambda call: None, "TypeError"),
    ],
)
async def test_a_failing_agent_is_reported_and_the_next_turn_works(agent, cause):
    async with Conversation(agent, strict=False) as caller:
        assert (await caller.say("Hello.")).endswith(APOLOGY)
        assert cause in of(caller, "error")[0]["message"]
        caller.call.agent = parrot
        assert await caller.say("Again.") == "You said Again."


async def test_an_agent_that_hangs_meets_a_deadline():
    async def agent(call, said):
        yield "Just four words here"
        await asyncio.Event().wait()

    async with Conversation(agent, strict=False) as caller:
        await caller.speak("Hello.")
        await caller.wait(66)
    assert contents(caller) == ["Hello.", "Just four words here", APOLOGY]


async def test_a_dead_voice_gives_an_error_and_a_beep_not_silence():
    async def dead(clauses, options):
        raise BackendError("the voice service is down")
        yield

    async with Conversation(parrot, strict=False) as caller:
        caller.synthesizer.stream = dead
        await caller.speak("Hello.")
        frames = [await caller.tick(QUIET) for _ in range(100)]
        assert sum(frame is not None for frame in frames) >= 15
        assert of(caller, "error")[0]["message"] == "the voice service is down"
        del caller.synthesizer.stream
        assert await caller.say("Again.") == "You said Again."
    assert contents(caller) == ["Hello.", "Again.", "You said Again."]


async def test_a_failed_recogniser_is_reopened_and_the_caller_told():
    async with Conversation(parrot, strict=False) as caller:
        await caller.speak("Hello.")
        caller.recogniser.out.put_nowait(BackendError("the recogniser is down"))
        assert await caller.listen() == APOLOGY
        assert await caller.say("Again.") == "You said Again."


async def test_the_default_agent_sends_its_history_within_a_bound():
    chat = ScriptedChat(*[f"Answer {n}." for n in range(12)])
    async with Conversation(offhook.ChatAgent("Be brief.", max_messages=8), chat=chat) as caller:
        for n in range(12):
            await caller.type(f"Question {n}?")
    assert [m["content"] for m in chat.requests[1]] == [
        "Be brief.",
        "Question 0?",
        "Answer 0.",
        "Question 1?",
    ]
    for n, request in enumerate(chat.requests):
        assert len(request) <= 9 and request[1]["role"] == "user"
        assert request[-1]["content"] == f"Question {n}?"


async def test_a_held_reply_is_dropped_when_the_recogniser_changes_its_mind():
    asked = []
    async with Conversation(recording(asked, early=True)) as caller:
        await caller.speak("Send fifteen.")
        await caller.wait(0.2)
        caller.recogniser.out.put_nowait(Transcript("end_of_turn", "Send fifty."))
        await caller.listen()
    assert contents(caller) == ["Send fifty.", "Fine."]


async def test_keys_finish_a_spoken_turn():
    async with Conversation(parrot) as caller:
        await caller.speak("My number is")
        assert await caller.press("123#") == "You said My number is 123"


async def test_steady_noise_does_not_hold_up_what_is_to_be_said():
    async with Conversation(parrot) as caller:
        await caller.noise(1)
        caller.call.say("Your order is ready.")
        await caller.noise(5)
        assert contents(caller) == ["Your order is ready."]


async def test_a_model_that_answers_nothing_has_failed():
    async with Conversation(offhook.ChatAgent(), chat=ScriptedChat(" "), strict=False) as caller:
        assert (await caller.say("Hello.")).endswith(APOLOGY)


async def test_a_joining_word_that_only_a_lesser_reading_has_is_waited_for():
    class Doubting:
        async def transcribe(self, audio, options, **_):
            return offhook.Transcription("A tea wood.", alternatives=["A tea with"])

    async with Conversation(parrot, recogniser=offhook.Utterances(Doubting())) as caller:
        await caller.noise(1)
        await caller.wait(2)
        assert contents(caller) == []
        assert await caller.listen() == "You said A tea wood."


@pytest.mark.parametrize(("room", "stops"), [(0.0, True), (0.02, False)])
async def test_a_doubtful_sound_stops_the_agent_only_in_a_quiet_room(room, stops):
    class Doubtful:
        def feed(self, audio):
            return 0.7 if audio.mean() > 0.05 else 0.0

    noise = np.random.default_rng(0).normal(0, room, len(QUIET)).astype(np.float32)
    async with Conversation(parrot, greeting=STORY, detector=Doubtful) as caller:
        for _ in range(30):
            await caller.tick(noise)
        frames = [await caller.tick(SOUND + noise) for _ in range(3)]
        assert (frames[-1] is None) == stops


async def test_a_call_that_ends_as_its_turn_is_reported_begins_no_reply():
    asked = []
    async with Conversation(recording(asked, early=False)) as caller:
        caller.session.listeners.append(lambda event: caller.session.end("dropped"))
        await caller.type("Hello.")
        await caller.wait(0.1)
    assert asked == [] and caller.call.end_reason == "dropped"
