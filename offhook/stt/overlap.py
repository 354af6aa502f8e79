"""A second opinion on a short sound made over the agent.

Half a second gives Whisper no context, so it hears "Yep" as "F." and "Hmm" as "Tim.". Primed with
what people say over a speaker it gets those right, but it also hears them in words that are not
there. So the plain reading stands unless the primed one is a listed phrase that fits the sound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from offhook.core.languages.backchannels import has_number, interrupts, is_hum, says_any, says_only
from offhook.core.languages.table import Talk

_LONGEST = 1.4  # seconds of voice; more is context enough
_LONG_HUM = 0.7
_DRAWL, _LETTER = 0.45, 0.06  # a phrase fills at most so many seconds, and so many more a letter

# Log-probabilities of a whole reading.
_CLEAR = -1.0  # a plain reading over this needs no second opinion
_GUESS = -3.5  # a primed backchannel under this is not believed
_GUESSED_HUM = -4.0  # and a long hum has even more spellings
_LEAD = 1.0  # that a backchannel needs over any reading that interrupts


@dataclass(frozen=True)
class Reading:
    text: str
    log_probability: float


def is_doubtful(plain: Reading, voiced: float, talk: Talk, hints: str) -> bool:
    """Numbers, words that interrupt and words that the agent expects, are never doubted."""
    return (
        bool(talk.primer)
        and voiced <= _LONGEST
        and plain.log_probability < _CLEAR
        and not has_number(plain.text, talk)
        and not interrupts(plain.text, talk)
        and not says_any(plain.text, hints)
    )


def settle(plain: Reading, primed: Sequence[Reading], voiced: float, talk: Talk) -> str | None:
    """The phrase to put in place of the plain reading, if any. `primed` has its best first."""
    best, listening = primed[0], says_only(plain.text, talk.backchannels)
    if not says_only(best.text, talk.backchannels):
        listed = says_only(best.text, talk.backchannels | talk.interrupting)
        likelier = best.log_probability > plain.log_probability
        # Between "Oh" and "No", missing the "No" is the worse mistake.
        return best.text if listed and (likelier or listening) else None
    if listening:
        return None
    rivals = [rival.log_probability + _LEAD for rival in primed if interrupts(rival.text, talk)]
    needed = max([plain.log_probability, *rivals])
    # By whole probability: the search's own order favours a long "Mm-hmm" over a short "Yes".
    for reading in sorted(primed, key=lambda reading: -reading.log_probability):
        if reading.log_probability >= needed and _is_credible(reading, voiced, talk):
            return reading.text
    return None


def _is_credible(reading: Reading, voiced: float, talk: Talk) -> bool:
    if is_hum(reading.text):
        return reading.log_probability >= (_GUESSED_HUM if voiced > _LONG_HUM else _GUESS)
    # A primed decode is apt to write a lone "Yeah" for a whole sentence.
    fills = voiced <= _DRAWL + _LETTER * sum(map(str.isalpha, reading.text))
    return (
        fills and reading.log_probability >= _GUESS and says_only(reading.text, talk.backchannels)
    )
