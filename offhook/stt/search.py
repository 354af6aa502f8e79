"""Beam search that starts from a draft, and keeps only the beams that are in real doubt."""

from collections.abc import Callable, Collection, Sequence

Tokens = tuple[int, ...]
Beam = tuple[Tokens, float]
"""A text so far, and its whole log-probability."""
Choices = dict[int, float]
"""The likeliest next tokens with their log-probabilities, the best first."""
Decoder = Callable[[Sequence[Tokens]], list[Choices]]
"""What may follow each of some texts. One call costs about the same, however many they are."""

BEAM = 5
CANDIDATES = BEAM + 3  # that a decoder names, since some end the text or are barred
_BEHIND = 5.0  # of log-probability: a beam so far behind the best is given up
_AFTERWARDS = 1  # steps once the best has ended, for one with a further word to end too
_CLOSE = 0.3  # a draft's token stands if it is no further behind
_REDONE = 3  # tokens at a draft's end, which was written without what followed


def search(
    decode: Decoder, end: int, budget: int, draft: Tokens = (), not_first: Collection[int] = ()
) -> list[Beam]:
    """Up to `BEAM` texts of at most `budget` tokens. `end` ends one, and later ids are barred."""
    live, finished = [_confirmed(decode, draft[:budget][:-_REDONE])], list[Beam]()
    steps = _AFTERWARDS
    while live and steps and len(finished) < BEAM and len(live[0][0]) < budget:
        steps -= any(total >= live[0][1] for _, total in finished)
        grown = [
            ((*tokens, token), total + score)
            for (tokens, total), choices in zip(live, decode([t for t, _ in live]), strict=True)
            for token, score in choices.items()
            if token <= end and (tokens or token not in not_first)
        ]
        grown.sort(key=lambda beam: -beam[1])
        least = max((total for _, total in [*grown[:1], *finished]), default=0.0) - _BEHIND
        grown = [beam for beam in grown if beam[1] >= least]
        finished += [(tokens[:-1], total) for tokens, total in grown[:BEAM] if tokens[-1] == end]
        live = [beam for beam in grown if beam[0][-1] != end][:BEAM]
    unfinished = [beam for beam in live if len(beam[0]) >= budget]
    return [*finished, *unfinished][:BEAM] or [((), 0.0)]


def _confirmed(decode: Decoder, draft: Tokens) -> Beam:
    """As much of a draft as the decoder would write again. It takes one pass."""
    total, following = 0.0, decode([draft[:n] for n in range(len(draft) + 1)])
    for n, (token, choices) in enumerate(zip(draft, following, strict=False)):
        if token not in choices or choices[token] < max(choices.values()) - _CLOSE:
            return draft[:n], total
        total += choices[token]
    return draft, total
