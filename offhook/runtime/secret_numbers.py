"""Finds what `call.ask` took as a secret, if the caller says it again or a tool passes it on."""

import json

from offhook.core.languages import spoken_forms

HIDDEN = "[secret]"

_TELLING = 3  # digits


class SecretNumbers:
    def __init__(self) -> None:
        self.asked = 0
        """How many secret questions are over, answered or not."""
        self.shapeless = False
        """One of them, such as a date, has too many spellings to look for."""
        self._digits: set[str] = set()
        self._spellings: set[str] = set()

    def add(self, value: object) -> None:
        if type(value) in (str, int):
            self._spellings |= {_bare(str(value)), _bare(json.dumps(value))}
        elif value is not None:
            self.shapeless = True
        if isinstance(value, str) and value.lstrip("+").isdecimal() and len(value) >= _TELLING:
            self._digits.add(value.lstrip("+"))

    def found_in(self, text: str) -> bool:
        """Whatever the case, the spaces and the punctuation. It errs towards yes."""
        bare = _bare(text) if self._spellings else ""
        return any(spelling in bare for spelling in self._spellings) or self.masked(text) != text

    def masked(self, said: str) -> str:
        if not self._digits:
            return said
        numbers = spoken_forms.numbers(spoken_forms.words(said), spoken_forms.number_words("en"))
        for number in reversed(list(numbers)):
            if any(secret in number.digits for secret in self._digits):
                said = f"{said[: number.start]}{HIDDEN}{said[number.end :]}"
        return said


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
