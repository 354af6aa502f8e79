"""What the partial transcripts of a pause teach a record about its secrets."""

from offhook.records.redaction import Redactor


def secrets_after(*readings):
    redactor = Redactor("Help with a mortgage account.")
    redactor.add({"type": "paused", "t": 0.0}, paused=True)
    for n, text in enumerate(readings, 1):
        event = {"type": "transcript", "t": float(n), "text": text, "final": n == len(readings)}
        redactor.add(event, paused=True)
    return redactor.secrets


def test_the_start_of_a_sentence_makes_no_ordinary_word_a_secret():
    start = "My mortgage account is"
    secrets = secrets_after(start, f"{start} 4", f"{start} 48213")
    assert secrets.found_in("It was 48213.") and not secrets.found_in("A mortgage for 4 years.")


def test_a_number_that_only_a_partial_held_is_a_secret():
    assert secrets_after("It is 48213", "It is 40013").found_in("48213")
    assert secrets_after("7", "").found_in("7")
