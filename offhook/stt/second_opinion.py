"""A second opinion on a short sound: over the agent, or where yes, no or a digit is expected.

Half a second gives Whisper no context, so it hears "Yep" as "F." and "Hmm" as "Tim.". Primed with
what people say in that place it gets those right, but it also hears them in words that are not
there. So the plain reading stands unless the primed one is a listed phrase that fits the sound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from offhook.core.languages.backchannels import (
    has_number,
    hummed_answer,
    interrupts,
    is_hum,
    says_any,
    says_only,
    words_of,
)
from offhook.core.languages.table import Talk
from offhook.core.recogniser import RecogniserOptions

_LONGEST = 1.4  # seconds of voice; more is context enough
_LONG_HUM = 0.7
_DIGIT = 0.33  # the least that each of a few lone digits takes
_DRAWL, _LETTER = 0.45, 0.06  # a phrase fills at most so many seconds, and so many more a letter

# Log-probabilities of a whole reading.
_CLEAR = -1.0  # a plain reading over this needs no second opinion
_GUESS = -3.5  # a primed backchannel under this is not believed
_GUESSED_HUM = -4.0  # and a long hum has even more spellings
_LEAD = 1.0  # that a backchannel needs over any reading that interrupts
_HANDICAP = -1.0  # and over any other word
_DIGIT_LEAD = 0.3  # that a digit needs over the plain reading, since priming alone lifts any


@dataclass(frozen=True)
class Reading:
    text: str
    log_probability: float


def second_opinion(
    plain: Reading,
    voiced: float,
    talk: Talk,
    options: RecogniserOptions,
    read: Callable[[str], Sequence[Reading]],
) -> str | None:
    """What to put in place of the plain reading, if anything. `read` decodes after a primer."""
    hints = " ".join(options.hints)
    if options.over_agent:
        doubtful = is_doubtful(plain, voiced, talk, hints)
        return settle(plain, read(talk.primer), voiced, talk) if doubtful else None
    primer = talk.answer_primers.get(options.expects or "")
    if options.expects == "letters":  # the plain reading was primed for them
        return None
    if not primer or voiced > _LONGEST or says_any(plain.text, hints):
        return None
    if options.expects == "digits":
        if _is_number(plain.text, talk):
            return None
        return _digits(plain, read(primer)[0], voiced, talk)
    if plain.log_probability >= _CLEAR or _is_yes_or_no(plain.text, talk):
        return None
    best = read(primer)[0]
    likelier = best.log_probability > plain.log_probability
    return best.text if likelier and _is_yes_or_no(best.text, talk) else None


def _digits(plain: Reading, primed: Reading, voiced: float, talk: Talk) -> str | None:
    likelier = primed.log_probability > plain.log_probability + _DIGIT_LEAD
    if not (likelier and _is_number(primed.text, talk)):
        return None
    words = words_of(primed.text)
    if len(set(words)) == 1:  # primed with a list, it is apt to write a lone digit twice
        words = words[: max(1, int(voiced / _DIGIT))]
    return f"{' '.join(words).capitalize()}."


def _is_number(text: str, talk: Talk) -> bool:
    words = words_of(text)
    return bool(words) and all(word.isdecimal() or word in talk.digits for word in words)


def _is_yes_or_no(text: str, talk: Talk) -> bool:
    if is_hum(text):
        return hummed_answer(text) is not None
    return says_only(text, talk.answers | talk.refusals)


def is_doubtful(plain: Reading, voiced: float, talk: Talk, hints: str) -> bool:
    """Words that interrupt, and words that the agent expects, are never doubted."""
    return (
        bool(talk.primer)
        and voiced <= _LONGEST
        and plain.log_probability < _CLEAR
        and not interrupts(plain.text, talk)
        and not says_any(plain.text, hints)
    )


def settle(plain: Reading, primed: Sequence[Reading], voiced: float, talk: Talk) -> str | None:
    """The phrase to put in place of the plain reading, if any. `primed` has its best first."""
    best, listening = primed[0], _is_listening(plain.text, talk)
    if interrupts(best.text, talk):
        listed = says_only(best.text, talk.backchannels | talk.interrupting)
        likelier = best.log_probability > plain.log_probability
        # Between "Oh" and "No", missing the "No" is the worse mistake.
        return best.text if listed and (likelier or listening) else None
    if listening:
        return None
    # Over a speaker, a backchannel is likelier than any other word that Whisper rates the same.
    rivals = [
        rival.log_probability + _lead(rival.text, talk)
        for rival in (plain, *primed)
        if not _is_listening(rival.text, talk)
    ]
    # By whole probability: the search's own order favours a long "Mm-hmm" over a short "Yes".
    for reading in sorted(primed, key=lambda reading: -reading.log_probability):
        if reading.log_probability >= max(rivals) and _is_credible(reading, voiced, talk):
            return reading.text
    return None


def _is_listening(text: str, talk: Talk) -> bool:
    return says_only(text, talk.backchannels) and hummed_answer(text) is not False


def _lead(rival: str, talk: Talk) -> float:
    if interrupts(rival, talk):
        return _LEAD
    return 0.0 if has_number(rival, talk) or is_hum(rival) else _HANDICAP


def _is_credible(reading: Reading, voiced: float, talk: Talk) -> bool:
    if not _is_listening(reading.text, talk):
        return False
    if is_hum(reading.text):
        return reading.log_probability >= (_GUESSED_HUM if voiced > _LONG_HUM else _GUESS)
    # A primed decode is apt to write a lone "Yeah" for a whole sentence.
    fills = voiced <= _DRAWL + _LETTER * sum(map(str.isalpha, reading.text))
    return fills and reading.log_probability >= _GUESS
