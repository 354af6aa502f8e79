"""Keeps a number that `call.ask` took as a secret from the agent, if the caller says it again."""

from offhook.core.languages import spoken_forms

_TELLING = 3  # digits


class SecretNumbers:
    def __init__(self) -> None:
        self._digits: set[str] = set()

    def add(self, value: object) -> None:
        if isinstance(value, str) and value.lstrip("+").isdecimal() and len(value) >= _TELLING:
            self._digits.add(value.lstrip("+"))

    def masked(self, said: str) -> str:
        if not self._digits:
            return said
        numbers = spoken_forms.numbers(spoken_forms.words(said), spoken_forms.number_words("en"))
        for number in reversed(list(numbers)):
            if any(secret in number.digits for secret in self._digits):
                said = f"{said[: number.start]}[secret]{said[number.end :]}"
        return said
