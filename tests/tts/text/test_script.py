import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offhook.core.languages import language
from offhook.tts.text.script import Script


@pytest.fixture
def script():
    return Script(language("en"))


def clauses_of(chunks, tag="en"):
    script = Script(language(tag))
    return [clause for chunk in chunks for clause in script.feed(chunk)] + script.flush()


def spoken(clauses):
    return [clause.spoken for clause in clauses]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Sure,", "Sure,"),
        ("Hello!", "Hello!"),
        ("好的，", "好的，"),
        ("Two things: ", "Two things:"),
        ("Yes—", "Yes—"),
        ("It is done. ", "It is done."),
        ("On May 5, 2024, w", "On May fifth, twenty twenty-four,"),
        (
            "I can book a quiet table for your whole family and then send a note to you",
            "I can book a quiet table for your whole family",
        ),
    ],
)
def test_the_first_line_goes_early(script, text, first):
    assert spoken(script.feed(text)) == [first]


def test_later_lines_are_sentences_and_say_what_pause_follows():
    clauses = clauses_of(["Sure, I can. First, wash, dry and fold it.\n\nThen, rest."])
    assert [(clause.spoken, clause.pause) for clause in clauses] == [
        ("Sure,", "clause"),
        ("I can.", "sentence"),
        ("First, wash, dry and fold it.", "paragraph"),
        ("Then, rest.", "sentence"),
    ]


@pytest.mark.parametrize(("piece", "gap"), [("word", " "), ("雨", ""), ("x" * 9, "")])
def test_text_without_punctuation_is_cut_with_none_lost(piece, gap):
    text = gap.join([piece] * 80)
    clauses = clauses_of(text)
    assert gap.join(spoken(clauses)) == text
    assert len(clauses) > 2
    assert all(len(clause.spoken) <= 220 and clause.pause == "none" for clause in clauses[:-1])


@pytest.mark.parametrize("padding", range(12))
def test_the_cap_does_not_part_an_amount(padding):
    text = "x" * (45 + padding) + " costs $2.5 million now and for evermore"
    assert "two point five million dollars" in " ".join(spoken(clauses_of(text)))


@pytest.mark.parametrize(
    ("text", "released", "more", "rest"),
    [
        ("I will check that.", ["I will check that."], " Done.", ["Done."]),
        ("今天下雨。", ["今天下雨。"], "记得带伞", ["记得带伞"]),
        ("No.", ["No."], " Sorry.", ["Sorry."]),
        ("**All set.**", ["All set."], "", []),
        ("Dr.", [], " Okafor is in.", ["Dr. Okafor is in."]),
        ("$18.", [], "75", ["eighteen dollars and seventy-five cents"]),
        ("It is $2 ", ["It is"], "million", ["two million dollars"]),
        ("Let me che", ["Let me"], "ck", ["check"]),
        ("(Bring your card.", ["(Bring your card."], ") Then sign.", ["Then sign."]),
        ('Say "yes.', ['Say "yes.'], '"', []),
        ("<think>Hmm.", [], "</think>Yes.", ["Yes."]),
    ],
)
def test_a_stall_releases_what_is_safe(script, text, released, more, rest):
    assert spoken(script.feed(text) + script.stall()) == released
    assert script.stall() == []
    assert spoken(script.feed(more) + script.flush()) == rest


def test_words_map_back_to_what_was_written():
    text = "<think>x</think>Pay **$2,500** at [the desk](http://a.b/c) now."
    (clause,) = clauses_of([text])
    heard = {
        word[0]: text[16 : clause.written_end(word.end())]
        for word in re.finditer(r"\w+", clause.spoken)
    }
    assert heard["Pay"] == "Pay"
    assert heard["two"] == heard["dollars"] == "Pay **$2,500**"
    assert heard["the"].endswith("[the")
    assert heard["desk"].endswith("/c)")
    assert heard["now"] == text[16:]


def test_offsets_continue_after_a_flush(script):
    assert [clause.end for clause in script.feed("One moment") + script.flush()] == [10]
    (clause,) = script.feed("Got it.") + script.flush()
    assert (clause.written_end(3), clause.end) == (13, 17)


PIECES = re.findall(
    r"[^¦]+",
    "Sure¦and¦word¦The¦Dr¦May¦5¦2024¦30¦0¦pm¦km¦雨¦。¦✅¦<think>¦</think>¦<b>¦```¦](¦![¦&amp;¦²¦٣¦½"
    "¦\x1b¦\x1b[¦\x1b[32m¦\x1b]8;;¦\x07¦\u2011¦ 000"
    "¦http://a.com/b¦www.¦\n- ¦\n# ¦\n1. ¦a long run of words with no mark in it at all ",
) + list("     ..,,!?:\n*_`[]()<>|\"'$€%-/\\~+=")
TEXTS = st.lists(st.sampled_from(PIECES), max_size=60).map("".join) | st.text()


@settings(max_examples=300)
@given(TEXTS, st.sampled_from(["en", "es", "zh"]), st.integers(1, 7))
def test_chunking_changes_nothing(text, tag, size):
    chunks = [text[i : i + size] for i in range(0, len(text), size)]
    assert clauses_of(chunks, tag) == clauses_of([text], tag)


@settings(max_examples=200)
@given(st.lists(st.tuples(TEXTS, st.sampled_from([Script.stall, Script.flush])), max_size=4))
def test_offsets_never_go_back_and_no_line_is_blank(steps):
    script, offsets, fed = Script(language("en")), [0], 0
    for text, release in steps:
        fed += len(text)
        for clause in script.feed(text) + release(script):
            assert any(char.isalnum() for char in clause.spoken)
            offsets += [*map(clause.written_end, range(len(clause.spoken) + 1)), clause.end]
        assert offsets[-1] <= fed
    assert offsets == sorted(offsets)
