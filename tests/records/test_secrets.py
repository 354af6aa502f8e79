"""What was said in a pause stays out of the record, however it is said again."""

import json
import random
import re

import pytest
from num2words import CONVERTER_CLASSES, num2words

import offhook
from offhook.records import redaction
from offhook.records.secrets import HIDDEN, Secrets
from offhook.testing import ScriptedChat, tool_call
from tests.support.records import LOUD, Opened, near


def masked(secret, text, language="en"):
    secrets = Secrets()
    secrets.add_language(language)
    secrets.from_caller(secret)
    return secrets.mask(text)


@pytest.mark.parametrize(
    "secret, again",
    [
        ("4711", "4711"),
        ("4711", "4-7-1-1"),
        ("4711", "4, 7, 1 and 1"),
        ("4711", "four seven one one"),
        ("4711", "Four, seven, double one"),
        ("4711", "forty-seven eleven"),
        ("4711", "four thousand seven hundred and eleven"),
        ("4711", "47"),
        ("4711", "٤٧١١"),
        ("1000", "one thousand"),
        ("0007", "oh oh oh seven"),
        ("It is four seven one one.", "4711"),
        ("nineteen eighty-five", "1985"),
        ("42", "forty-two"),
        ("7", "seven"),
        ("4929 5313 8726 0648", "648"),
        ("My password is swordfish.", "SwordFish"),
        ("My password is swordfish.", "sword fish"),
        ("My password is swordfish.", "S-W-O-R-D"),
        ("hunter2", "Hunter2"),
        ("AB12CD", "A B 1 2 C D"),
        ("Ada Lovelace", "ada.lovelace99@example.com"),
        ("It's S, M, Y, T, H.", "Smyth"),
        ("S as in sugar, M for mother, Y, T, H", "Smyth"),
        ("Smith", "sierra mike india tango hotel"),
        ("Müller", "Muller"),
        ("Müller", "Mu\u0308ller"),
        ("Müller", "M\\u00fcller"),
        ("My name is Will.", "Will"),
        ("Пароль ромашка", "ромашка"),
        ("密码是向日葵", "向日葵"),
        ("三井", "三井"),
        ("4711", "四七一一"),
        ("4711", "四、七、幺、幺"),
        ("4711", "四千七百一十一"),
        ("密码是四七一一", "4711"),
        ("4711", "사칠일일"),
        ("4001", "four o o one"),
        ("4001", "four double o one"),
        ("p@$$w0rd!", "p@$$w0rd"),
        ('It is "x#9!q$Z".', "x#9!q$Z"),
        ("!@#$%^", "!@#$%^"),
        ("Welcome.", "welcome"),
        ("May", "May"),
        ("My password is good morning.", "Good Morning"),
        ("The passphrase is let me in, thanks.", "let me in"),
    ],
)
def test_a_secret_is_found_however_it_is_written(secret, again):
    assert masked(secret, f"So you said {again}. Thanks!") == f"So you said {HIDDEN}. Thanks!"


def test_digits_far_apart_are_found():
    text = masked("4711", "The first is 4, the next is seven, and both of the last are 1.")
    assert text.count(HIDDEN) == 3


@pytest.mark.parametrize("language", ["en", "es", "fr", "de", "it", "pt"])
def test_any_pin_is_found_in_the_words_of_the_calls_language(language):
    chance = random.Random(language)
    for _ in range(100):
        pin = str(chance.randrange(1000, 10_000))
        for size in (1, 2, 4):
            groups = re.findall(f"0|.{{1,{size}}}", pin)
            words = ", ".join(num2words(int(group), lang=language) for group in groups)
            assert masked(pin, f"<{words}>", language) == f"<{HIDDEN}>", (pin, words)


@pytest.mark.parametrize("language", [each for each in CONVERTER_CLASSES if "_" not in each])
def test_a_pin_read_digit_by_digit_is_found_in_every_language(language):
    for pin in ("4711", "9053", "2686"):
        words = ", ".join(num2words(int(digit), lang=language) for digit in pin)
        assert masked(pin, f"<{words}>", language) == f"<{HIDDEN}>"


def test_a_pin_is_found_in_hindi():
    assert masked("4751", "आपका पिन चार सात पाँच एक है।", "hi") == f"आपका पिन {HIDDEN} है।"


@pytest.mark.parametrize(
    "text",
    ["Your PIN is saved, thank you.", "One moment.", "That is $12.50 for 3 teas.", "I will call."],
)
def test_other_talk_is_left_alone(text):
    assert masked("Yes, I'm Will, my PIN is 4711 and the password is swordfish.", text) == text


@pytest.mark.parametrize("said", ["Yes.", "Okay!", "Thank you.", "Let me check.", "Really?"])
def test_small_talk_in_a_pause_is_no_secret(said):
    assert masked(said, said) == said


@pytest.mark.parametrize("language", [*CONVERTER_CLASSES, "", "xx"])
def test_no_language_or_text_breaks_the_search(language):
    chance = random.Random(language)
    parts = [*"a1 ,-\0²½٣é密\ud83d", "double ", " as in ", " for ", "hundred ", "\\u00", "9" * 5000]
    for _ in range(10):
        secret, text = ("".join(chance.choices(parts, k=12)) for _ in range(2))
        assert "4711" not in masked(f"{secret} 4711", f"{text} 4711", language)


def test_a_number_given_a_digit_at_a_time_is_one_secret():
    secrets = Secrets()
    for digit in "4711":
        secrets.from_caller(digit)
    assert secrets.mask("4711") == HIDDEN


def test_a_word_that_the_call_has_used_can_still_be_the_secret():
    secrets = Secrets()
    secrets.allow(["Welcome to Sunshine Bank."])
    secrets.from_caller("My bank password is swordfish.")
    assert not secrets.found_in("Sunshine Bank")
    secrets.from_caller("The answer is sunshine.")
    assert secrets.found_in("sunshine")


def test_of_the_agents_words_only_what_it_gives_out_is_secret():
    secrets = Secrets()
    secrets.from_agent(
        "Kindly state it clearly. Your password is swordfish, Ada, and the code 8316."
    )
    assert all(map(secrets.found_in, ["swordfish", "Ada", "8316"]))
    assert not secrets.found_in("Please state it clearly.")


def pause(call: offhook.Call) -> str:
    call.recording = False
    return "Ask for it now."


def resume(call: offhook.Call) -> str:
    call.recording = True
    return "Saved."


def words_of(record):
    """Every text in the timeline, without its times and ids."""
    return " ".join(re.findall(r'"((?:[^"\\]|\\.)*)"', record.text.partition("\n")[2])).lower()


def sounds(side, start, end):
    return any(a < end and b > start for a, b in zip(side[::2], side[1::2], strict=True))


@pytest.mark.parametrize(
    "how, secret, again, traces",
    [
        ("press", "4711#", "Your PIN is 4711, thanks.", "4711 seven eleven thousand"),
        ("press", "4711#", "I have 4. Then 7. Then 1. Then 1, thanks.", "four seven"),
        ("type", "93", "You gave ninety-three, thanks.", "ninety three"),
        ("say", "It is swordfish.", "That was s, w, o, r, d, fish, thanks.", "fish"),
        ("say", "Ada Lovelace.", "Hello Ms Lovelace, thanks.", "lovelace"),
    ],
)
async def test_an_agent_that_repeats_a_secret(recorded, tmp_path, how, secret, again, traces):
    chat = ScriptedChat(
        tool_call("pause"), "Go ahead.", tool_call("resume"), "Got it.", again, "Goodbye."
    )
    async with recorded(offhook.ChatAgent(tools=[pause, resume]), chat=chat) as caller:
        await caller.say("I want to log in.")
        await getattr(caller, how)(secret)
        await caller.wait(1)
        assert await caller.say("Read it back.") == again
        await caller.wait(1)
        await caller.say("That is all.")
    record = Opened(tmp_path)
    assert not [trace for trace in traces.split() if trace in words_of(record)]
    repeat, goodbye = record.all("reply")
    assert HIDDEN in repeat["text"] and repeat["text"].endswith("thanks.")
    pieces = "".join(word["text"] for word in record.all("word", turn=repeat["turn"]))
    assert HIDDEN in pieces and not re.search(r"\d|\b\w,", pieces)
    assert {each["text"] for each in record.all("request", engine="voice")} == {HIDDEN, "Goodbye."}
    assert not sounds(record.agent, record.at("paused"), repeat["t"] + 0.1)
    assert goodbye["text"] == "Goodbye." and sounds(record.agent, repeat["t"], goodbye["t"])
    assert sounds(record.caller, record.at("resumed"), repeat["t"])
    times = [event["t"] for event in record.events]
    assert times == sorted(times)


@pytest.mark.parametrize("how, again", [("say", "It was 4 7 1 1."), ("press", "4711#")])
async def test_a_caller_who_repeats_a_secret(recorded, tmp_path, how, again):
    async def agent(call, said):
        call.recording = said != "Pause."
        yield "Yes."

    async with recorded(agent) as caller:
        await caller.say("Pause.")
        await caller.press("4711#")
        await caller.wait(2)
        await getattr(caller, how)(again)
        await caller.wait(2)
        await caller.say("Thanks a lot.")
    record = Opened(tmp_path)
    assert not re.search(r"\d", words_of(record))
    repeat, thanks = record.all("transcript", final=True)[-2:]
    assert not sounds(record.caller, record.at("resumed"), repeat["t"])
    assert thanks["text"] == "Thanks a lot." and sounds(record.caller, repeat["t"], thanks["t"])


async def test_a_reply_that_is_cut_inside_the_secret(recorded, tmp_path):
    async def agent(call, said):
        call.recording = said != "Pause."
        yield "It is 8 3 1 6 2 9 0 5 and no more." if said == "Again." else "Yes."

    async with recorded(agent) as caller:
        await caller.say("Pause.")
        await caller.press("83162905#")
        await caller.speak("Again.")
        await caller.listen(words=3)
        await caller.say("Stop that now please.")
    record = Opened(tmp_path)
    [cut] = record.all("interruption")
    assert cut["heard"].startswith("It is") and not re.search(r"\d", words_of(record))
    assert not sounds(record.agent, record.at("resumed"), cut["t"])


def with_secret(fake):
    fake.observer.note({"type": "paused"})
    fake.observer.note({"type": "transcript", "text": "swordfish 4711", "final": True})
    fake.observer.note({"type": "tool_call", "id": "slow", "name": "look", "arguments": "{}"})
    fake.observer.note({"type": "resumed"})


async def test_every_other_kind_of_line(scripted):
    thought = {"role": "assistant", "content": None, "reasoning_content": "Hm, a marlin."}
    events = [
        {"type": "tool_call", "id": "a", "name": "log_in", "arguments": json.dumps({"pin": 4711})},
        {"type": "tool_result", "id": "a", "name": "log_in", "result": "Wrong: Swordfish"},
        {"type": "tool_result", "id": "slow", "result": "tuna", "outcome": "late"},
        {"type": "request", "id": 1, "engine": "recogniser", "hints": ["swordfish", "tuna"]},
        {"type": "request", "id": 2, "engine": "chat", "messages": [thought]},
        {"type": "failure", "source": "agent", "cause": "KeyError", "detail": "KeyError: 4711"},
        {"type": "error", "message": "no user swordfish"},
        {"type": "request", "id": 3, "engine": "voice", "text": "ess double-you marlin"},
        {"type": "wasted", "turn": 2},
        {"type": "app", "data": {"name": "swordfish"}},
        {"type": "app", "data": {"pin": [4, 7, 1, 1]}},
    ]
    record = await scripted(lambda fake: (with_secret(fake), [*map(fake.observer.note, events)]))
    assert not re.search("4711|4,7|swordfish|tuna|marlin", record.text.lower())
    assert [each["type"] for each in record.events[3:-2]] == [each["type"] for each in events]


async def test_talk_that_never_rests_is_still_written(scripted):
    def script(fake):
        with_secret(fake)
        fake.observer.note({"type": "state", "state": "speaking"})
        fake.run(redaction.MAX_HELD + 5, played=LOUD)
        fake.observer.stopped = True  # as if the process were killed

    record = await scripted(script)
    assert record.all("state") and record.agent == near([0, redaction.MAX_HELD + 3.75], 0.3)
