"""Train the built-in turn model: `python -m training.turn_model`. It takes about a minute.

An example is a prompt and a caller's words up to a pause. Whole turns come from typed dialogues,
and each is also cut short between its words, with a weight for how likely a pause is there.
`phone_turns.py` adds the kinds of turn that those lack.
"""

import argparse
import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from offhook.runtime.endpointing import built_in
from offhook.runtime.endpointing.features import SIZE, features
from training import phone_turns

_AFTER_SENTENCE, _AFTER_COMMA, _ANYWHERE = 0.2, 0.2, 0.1  # weights of cuts
_SAMPLED = 0.4  # of the cuts, which then weigh that much more
_PHONE_TURNS = 14_000
_L2 = 0.1
_COMMON = 250  # words that are never hidden
_HIDDEN = 0.3  # of the others, so that it learns to judge words that it has never seen


class Example(NamedTuple):
    prompt: str
    text: str
    over: float
    weight: float


def as_recognised(text: str, over: bool, rng: random.Random) -> str:
    """With the ending that a recogniser might give it. Whisper closes half a sentence, too."""
    bare = text.rstrip(" ,.!?;:-")
    asks = re.search(
        r"(?i)(?:^|[.!?] )(?:can|could|may|do|is|are|what|how|where|when)\b[^.!?]*$", bare
    )
    stop = "?" if (text.rstrip().endswith("?") if over else asks) else "."
    if text.endswith((".", "?")) and not over:
        return text
    chances = (92, 7.5, 0.2, 0.3) if over else (40, 35, 20, 5)
    return bare + rng.choices([stop, "", "...", ","], chances)[0]


def with_cuts(prompt: str, text: str, weight: float, rng: random.Random) -> Iterator[Example]:
    yield Example(prompt, as_recognised(text, True, rng), True, weight)
    for gap in re.finditer(" +", text):
        part = text[: gap.start()]
        chance = {",": _AFTER_COMMA} | dict.fromkeys(".!?", _AFTER_SENTENCE)
        if rng.random() < _SAMPLED:
            cut = weight * chance.get(part[-1:], _ANYWHERE) / _SAMPLED
            if rng.random() < 0.04:
                part, cut = f"{part} {rng.choice(['um', 'uh', 'er', 'hmm'])}", 2 * cut
            yield Example(prompt, as_recognised(part, False, rng), False, cut)


def from_dialogues(path: Path, rng: random.Random) -> Iterator[Example]:
    for line in path.read_text("utf-8").splitlines():
        prompt = rng.choice(phone_turns.OPENINGS)
        for turn in json.loads(line)["turns"]:
            text = turn["text"].strip()
            if turn["role"] == "user":
                yield from with_cuts(prompt if rng.random() < 0.75 else "", text, 1, rng)
            else:
                prompt = text
                if rng.random() < 0.4 and "REQ_MORE" not in turn["acts"]:  # as more English
                    yield from with_cuts("", re.split(r"(?<=[.!?]) ", text)[-1], 0.7, rng)


def from_phone_turns(rng: random.Random) -> Iterator[Example]:
    for _ in range(_PHONE_TURNS):
        prompt, pieces, cut, whole = phone_turns.one(rng)
        yield Example(prompt, as_recognised("".join(pieces), True, rng), whole, 1)
        for count in range(1, len(pieces)):
            part = "".join(pieces[:count]).strip()
            yield Example(prompt, as_recognised(part, False, rng), cut, 1)


def with_hidden_words(examples: list[Example], rng: random.Random) -> list[Example]:
    word = re.compile(r"\b[A-Za-z']{3,}\b")
    counts = Counter(
        w.lower() for each in examples if each.over == 1 for w in word.findall(each.text)
    )
    common = {text for text, _ in counts.most_common(_COMMON)}

    def hide(found: re.Match[str]) -> str:
        kept = found[0].lower() in common or rng.random() > _HIDDEN
        return found[0] if kept else found[0][0] + "".join(rng.choices(string.ascii_lowercase, k=6))

    return [each._replace(text=word.sub(hide, each.text)) for each in examples]


def fit(examples: list[Example]) -> np.ndarray:
    """Weights in log-odds. A feature that occurs only once is left at zero."""
    rows = [features(example.text, example.prompt) for example in examples]
    places = torch.tensor([place for row in rows for place in row])
    owners = torch.repeat_interleave(torch.tensor([len(row) for row in rows]))
    kept = torch.bincount(places, minlength=SIZE)[places] > 1
    places, owners = places[kept], owners[kept]
    over = torch.tensor([float(example.over) for example in examples])
    counts = torch.tensor([float(example.weight) for example in examples])
    weights = torch.zeros(SIZE, requires_grad=True)
    search = torch.optim.LBFGS(
        [weights], max_iter=250, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        search.zero_grad()
        odds = torch.zeros(len(rows)).index_add(0, owners, weights.index_select(0, places))
        misfit = torch.nn.functional.binary_cross_entropy_with_logits(
            odds, over, counts, reduction="sum"
        )
        total = misfit + _L2 * weights.square().sum()
        total.backward()
        return total

    search.step(loss)
    return weights.detach().numpy()


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.turn_model", description=__doc__)
    parser.add_argument("--dialogues", type=Path, default=Path("../shared/dialogues/train.jsonl"))
    rng = random.Random(0)
    examples = with_hidden_words([*from_dialogues(parser.parse_args().dialogues, rng)], rng)
    examples += from_phone_turns(rng)
    stored = np.clip(np.round(fit(examples) / built_in.STEP), -127, 127).astype(np.int8)
    np.savez_compressed(built_in.WEIGHTS, weights=stored)
    print(f"{len(examples):,} examples, {np.count_nonzero(stored):,} weights")


if __name__ == "__main__":
    main()
