import pickle
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offhook.core.languages import language
from offhook.tts.text.boundaries import Boundaries
from offhook.tts.text.splitter import Splitter

# "¦" marks where a unit ends.
SENTENCES = [
    "Dr. Lee paid 3.14 today.¦ Ok",
    "Wait...¦ what?!¦ Fine",
    'She said "Go."¦ Then left',
    "I said no.¦ Then I left.",
    "Take plan B.¦ It works.",
    "I can't.¦ Sorry.",
    "see you there.¦ bring snacks!¦ thanks",
    "Ask Nora K. Patel or J. R. Ames.¦ They know.",
    "Bus No. 5 is on p. 55, in Fig. B and vol. 2.¦ Look there.",
    "We buy from Reyes & Co. in May.¦ We sell to Hale & Co.¦ It pays well.",
    "Orbit Inc. Chairman Wu is on Mt. Hood, near St. Anne's.",
    "He joined Orbit Inc.¦ Sales rose.¦ She got an A.¦ Bob is 6 ft.¦ Solve for x.¦ Tom did.",
    "It is on Elm St.¦ The door is red.",
    "That was Al Jr.'s idea.",
    "She studied in the U.S.¦ How about him?",
    "The U.S. Senate met in the U.K. for a day.",
    "He has a Ph.D. in math.¦ She has an M.A.¦ Both teach.",
    "By 7 a.m. Mrs. Cole was up.¦ She went home at 6 p.m.¦ Mr. Cole cooked.",
    "We open at 9 a.m. Monday and close at 5 p.m. EST.¦ Come by.",
    "Bring fruit, e.g. Gala apples, pears, etc.¦ Drinks are free.",
    "Pens, ink, etc. are on sale until Jan. 5.¦ Hurry.",
    "Add 2 tbsp. of oil.¦ It took 20 ms.¦ That is fast.",
    "They are older than you and I.¦ Rosa I. Vega is not.",
    "It costs $40.00.¦ The answer is 42.¦ Really.",
    "How many?¦ 42.¦ That is all.",
    "Write to Ann.Lee@example.com.¦ Or see https://example.com/a.b?c=1.¦ Thanks.",
    "He left Yahoo! in March.¦ Wow!!¦ Why?!¦ Who knows??",
    "The room (It was painted in June.) is free.",
    "(Bring your card.)¦ Then sign.",
    "He said, 'That will do.' and left.",
    '"Is it far?" she asked.¦ "How far?" Tom asked.¦ "No."¦ They walked.',
    'The sign said "Stop. Turn back." in red.¦ We did.',
    'He typed "hello.¦ Nobody came.',
    "It's Ann's.¦ The boys' are here.¦ Get 'em.¦ It is 5\" long.¦ The dogs' too.",
    "**Done.**¦ Next is *this*.¦ _Then_ that.",
    "It is old.[1]¦ It is big.",
    "1. Open it.¦ 2. Close it.",
    "1) Rinse¦ 2) Dry¦ 3) Fold",
    "1.) Rinse.¦ 2.) Dry.",
    "a. Soup of the day¦ b. Salad¦ c. Bread",
    "• 4. Soup¦ • 5. Salad",
    "⁃7. Soup¦ ⁃8. Salad",
    "Steps:¦ 1. Set it to 2.¦ Wait.¦ 2. Serve.",
    "You can (1) walk, (2) ride or (3) stay.",
    "Menu:¦\n- soup¦\n- salad¦\n\nThat is all",
    "# Hours¦\nwe open early¦\n1. Monday¦\n2. Friday",
    "The train was late\nbecause of snow.¦\nWe waited.",
    "It was a long \nwalk home.",
    "We drove for most of the afternoon and then stopped to visit\nMaria in town.",
    "tools¦\nspare parts¦\nnuts, bolts¦\n",
    "Opening Hours¦\nWe open at nine.",
    "One¦\r\n\r\ntwo",
    "I thought... maybe not.¦ Well...¦ Fine.",
    "It was ... odd, you know...sort of . . . off, and then . . . I forgot.",
    "It went on....¦ We left.",
    "It went on . . . .¦ We left.",
    'He wrote, "the rest is lost. . . ."',
    "The first part . . . is short.¦ . . . The rest is long. . . .",
    '"The tide [...] turned [...]" (Ames 12).',
    "Hmm… maybe.¦ So…¦ Yes.",
    "I will check.¦Your order is ready.¦ Use System.Text here.",
    "你好。¦他说：“走吧！”¦我们看《你好！世界》吗？¦好",
    "「行こう。」と言った。¦率は３．５％です。",
    "你好!¦再见",
    "यह घर है।¦ वह पेड़ है॥¦ ठीक",
    "كيف حالك؟¦ أنا بخير.¦ یہ گھر ہے۔¦ شكرا",
    "Τι ώρα είναι;¦ Είναι αργά.",
    "¿Vino la Sra. Gil?¦ ¡Sí!¦ «Ya voy.», dijo.",
    "„Komm her.“¦ Wir gehen am 3. Mai, z. B. mit Dr. Roth.",
    "Il a dit : « Viens ! » puis il est parti.¦ Bien.",
]
CLAUSES = [
    "Well,¦ 1,000 is fine;¦ go: now",
    'He said,¦ "Stop.¦ Go home,"¦ and left.',
    "好，¦走；¦نعم،¦ لا؛¦ ok",
    "Pens,¦ etc.,¦ and 3,5 more",
]


def split(chunks, mode="sentence", **options):
    splitter = Splitter(mode, **options)
    return [unit for chunk in chunks for unit in splitter.feed(chunk)] + splitter.flush()


@pytest.mark.parametrize(
    ("mode", "marked"), [*(("sentence", s) for s in SENTENCES), *(("clause", s) for s in CLAUSES)]
)
def test_units(mode, marked):
    text = marked.replace("¦", "")
    units = [unit.strip() for unit in marked.split("¦") if unit.strip()]
    assert split([text], mode) == split(text, mode) == split([text + " "], mode) == units


@pytest.mark.parametrize(
    ("held", "more", "units"),
    [
        ("Hi there.", " ", ["Hi there."]),
        ("Ready?", " ", ["Ready?"]),
        ("Go! ", "N", ["Go!"]),
        ("你好。", "再", ["你好。"]),
        ("ठीक है।", "अ", ["ठीक है।"]),
        ("It is 3.", "14 now", []),
        ("Dr.", " Okafor charges $18.", []),
        ("(Bring your card.", ") Then ", ["(Bring your card.)"]),
        ("In the U.S. The", " ", ["In the U.S."]),
    ],
)
def test_a_unit_comes_once_it_is_certain(held, more, units):
    splitter = Splitter("sentence")
    assert splitter.feed(held) == []
    assert splitter.feed(more) == units


def test_none_waits_for_flush_and_a_splitter_can_be_reused():
    splitter = Splitter("none")
    for _ in range(2):
        assert splitter.feed(" One. Two.\n\nThree ") == []
        assert splitter.flush() == ["One. Two.\n\nThree"]
    assert splitter.flush() == []


def test_bad_mode():
    with pytest.raises(ValueError, match="'word'"):
        Splitter("word")


def test_language():
    text = "Vive en EE. UU. desde mayo. Es la Avda. Sol."
    assert split([text], language="es") == ["Vive en EE. UU. desde mayo.", "Es la Avda. Sol."]


PIECES = sorted({p for s in SENTENCES + CLAUSES for p in re.findall(r"\w+|[^\w¦]", s)})
TEXTS = st.lists(st.sampled_from(PIECES) | st.sampled_from(list("..  \n\"'!")), max_size=60)


@settings(max_examples=300)
@given(TEXTS.map("".join) | st.text(), st.sampled_from(["sentence", "clause"]), st.integers(1, 7))
def test_chunking_changes_nothing_and_nothing_is_lost(text, mode, size):
    units = split([text], mode)
    assert split([text[i : i + size] for i in range(0, len(text), size)], mode) == units
    assert "".join("".join(units).split()) == "".join(text.split())
    assert all(unit and unit == unit.strip() for unit in units)


@pytest.mark.parametrize("piece", ["word ", ".", ". ", '"', " ", "\n", "(a. ", "Dr. ", "。", "1. "])
def test_the_text_under_examination_stays_bounded(piece):
    boundaries = Boundaries(replace(language("en"), reading=None, talk=None))
    empty = len(pickle.dumps(boundaries))
    for character in ("Hi! " + piece * 3000)[:3000]:
        boundaries.feed(character)
        assert len(pickle.dumps(boundaries)) < empty + 500 * len(character.encode())
