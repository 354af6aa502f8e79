"""Who sees which part of an error."""

import pickle

import pytest

from offhook.core.errors import BackendError, Failure, OffhookError, describe, for_client, own_words


def test_each_reader_sees_its_parts_whatever_their_punctuation():
    error = BackendError("it failed: twice (in 'one' call)", "zebra said so", "10.0.0.1:80")
    assert for_client("the agent", error) == "it failed: twice (in 'one' call)"
    assert own_words(error) == "it failed: twice (in 'one' call) at 10.0.0.1:80"
    assert describe(error) == f"{own_words(error)}: zebra said so"
    assert for_client("the agent", error, debug_errors=True) == describe(error)


@pytest.mark.parametrize("kind", [OffhookError, ValueError])
def test_an_unmarked_message_is_withheld_whole(kind):
    assert own_words(kind("zebra")) == kind.__name__
    assert for_client("the agent", kind("zebra")) == "the agent failed"


def test_the_parts_survive_a_trip_to_another_process():
    error = pickle.loads(pickle.dumps(Failure("it failed", "zebra", "here")))
    assert (own_words(error), str(error)) == ("it failed at here", "it failed at here: zebra")
