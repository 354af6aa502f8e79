from offhook.stt.search import search

END = 99


class Table:
    """A decoder that writes `text`, but for the choices that it is given at some places."""

    def __init__(self, text, doubts=None):
        self.text, self.doubts, self.passes, self.known = text, doubts or {}, 0, set()

    def __call__(self, texts):
        self.passes += not self.known.issuperset(texts)
        self.known.update(texts)
        return [self.doubts.get(text) or self.sure(text) for text in texts]

    def sure(self, text):
        return {(*self.text, END, END)[min(len(text), len(self.text))]: -0.01, 50: -9.0}


def test_a_right_draft_is_checked_in_one_pass():
    text = tuple(range(20))
    plain, drafted = Table(text), Table(text)
    assert search(plain, END, 40) == search(drafted, END, 40, text[:19])
    assert (plain.passes, drafted.passes) == (21, 5)


def test_a_draft_is_left_where_the_decoder_disagrees():
    assert search(Table((1, 2, 3)), END, 40, (1, 50, 3, 4, 5, 6, 7))[0][0] == (1, 2, 3)


def test_a_second_choice_that_ends_better_wins():
    table = Table((1, 2), {(): {7: -0.5, 1: -1.0}, (7,): {2: -3.0}})
    assert [text for text, _ in search(table, END, 40)] == [(1, 2), (7, 2)]


def test_a_reading_with_one_more_word_is_kept():
    table = Table((1, 2), {(1, 2): {END: -0.1, 8: -3.0}})
    assert [text for text, _ in search(table, END, 40)] == [(1, 2), (1, 2, 8)]


def test_barred_tokens_are_not_written_and_the_budget_holds():
    table = Table((1,) * 50, {(): {END: -0.1, END + 1: -0.2, 1: -2.0}})
    assert search(table, END, 6, not_first=[END])[0][0] == (1,) * 6
