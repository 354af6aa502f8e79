"""From text to phonemes, and from phonemes back to words."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhook.core.errors import OffhookError
from offhook.tts.spans import MAX_PHONEMES, next_span


def spans(text, language="en"):
    start, found = 0, []
    while start < len(text):
        span = next_span(text, start, language)
        assert span.end > start
        start = span.end
        found += [span] if span.words else []
    return found


def phonemes(text, language="en"):
    return [span.phonemes for span in spans(text, language)]


def words(text):
    return [(text[a:b], p.phonemes[c:d]) for p in spans(text) for a, b, c, d in p.words]


def test_punctuation_is_kept_and_sentences_are_apart():
    assert phonemes('Hello, world. Is it "fine?" Yes! Sure,') == [
        "həlˈəʊ, wˈɜːld.",
        "ɪz ɪt fˈaɪn?",
        "jˈɛs!",
        "ʃˈʊə, ",
    ]


def test_language_switches_leave_no_flags():
    (said,) = phonemes("Привет, hello мир.", "ru")
    assert "həlˈəʊ" in said and "(" not in said


def test_merged_words_and_expanded_numbers_map_back():
    assert words('In the $2,500 box - "now?"') == [
        ("In", "ɪn"),
        ("the", "ðə"),
        ("$2,500", "dˈɒlə tˈuː θˈaʊzənd fˈaɪvhˈʌndɹɪd"),
        ("box", "bˈɒks"),
        ('"now?"', "nˈaʊ"),
    ]


def test_text_is_never_a_command():
    assert phonemes("one\0two \ud800three \x0150S") == phonemes("one two three 50S")
    assert "həl" not in phonemes("[[h@l'oU]]")[0]
    assert "bɹˈeɪk" in phonemes('<break time="9s"/>')[0]


def test_one_text_leaves_nothing_for_the_next():
    phonemes("Wait..")
    assert phonemes("b") == ["bˈiː"]


@pytest.mark.parametrize("text", ["...", "😀", "👍🏽 ❤️ 👨‍👩‍👧", "!", " ? ", "—", "\0", '"'])
def test_nothing_speakable(text):
    assert not spans(text)


@pytest.mark.parametrize("text", ["and so on " * 300, "x" * 3000, "7" * 1000, "987654321 " * 100])
def test_long_text_is_cut_and_none_is_lost(text):
    assert max(map(len, phonemes(text))) <= MAX_PHONEMES
    assert "".join(word for word, _ in words(text)) == text.replace(" ", "")


@given(st.text(st.characters() | st.sampled_from("ab1 .,?\"'$\n"), max_size=60))
def test_every_letter_is_in_one_word_in_order(text):
    covered = []
    for span in spans(text):
        places = [n for word in span.words for n in word[2:]]
        assert places == sorted(places) and places[-1] <= len(span.phonemes)
        covered += [n for a, b, _, _ in span.words for n in range(a, b)]
    assert covered == sorted(set(covered))
    assert {n for n, char in enumerate(text) if char.isalnum()} <= set(covered)


def test_threads_do_not_mix_languages():
    jobs = [("Hello, my friend.", "en"), ("Hola, amigo mío.", "es")] * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: phonemes(*job), jobs)) == [phonemes(*job) for job in jobs]


def test_an_unknown_language():
    with pytest.raises(OffhookError, match="no language 'zz'"):
        phonemes("Hello", "zz")


DEEP = """
import pathlib, sys, espeakng_loader
data = pathlib.Path(sys.argv[1], "d" * 200, "espeak-ng-data")
data.parent.mkdir()
data.symlink_to(espeakng_loader.get_data_path())
espeakng_loader.get_data_path = lambda: str(data)
from offhook.tts.phonemes import sounds_of
assert sounds_of("b", "en").startswith("b")
"""


def test_a_long_install_path(tmp_path):
    assert subprocess.run([sys.executable, "-c", DEEP, tmp_path]).returncode == 0
