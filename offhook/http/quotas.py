"""What one address may use, so that it cannot crowd out the others or guess the key."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from offhook.http.clients import Client
from offhook.http.errors import Refusal
from offhook.http.rate_limit import RateLimit

GUESSES = 30  # wrong keys at once, and then one a second
MAX_ADDRESSES = 10_000  # whose rates are remembered
_TURNOVER = 10.0  # seconds in which an address may replace all its calls


@dataclass
class _Rates:
    calls: RateLimit
    guesses: RateLimit
    last_guess: int | None = None


class Quotas:
    def __init__(
        self, most: int, callers: Mapping[str, Client], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """An address may have `most` calls at once. `callers` started those in progress."""
        self._most = most
        self._callers = callers
        self._clock = clock
        self._asking: set[Client] = set()
        self._rates: dict[str | None, _Rates] = {}  # the most recently used last

    @contextmanager
    def slot(self, client: Client, is_call: bool) -> Iterator[None]:
        """Around a request for a call or for speech. A call keeps its slot until it ends."""
        if client.address:
            holders = {*self._asking, *self._callers.values()}
            if sum(each.address == client.address for each in holders) >= self._most:
                why = f"one address may have at most {self._most} calls and speech requests at once"
                raise Refusal(429, f"{why} (--calls-per-address)")
            if is_call:
                self._of(client.address).calls.check()
        self._asking.add(client)
        try:
            yield
        finally:
            self._asking.remove(client)

    def check_guesses(self, address: str | None) -> None:
        """Before a credential is looked at, or the answer would still tell right from wrong."""
        if rates := self._rates.get(address):
            rates.guesses.check(cost=0)

    def guessed(self, address: str | None, wrong: str) -> None:
        """A client that repeats an outdated key is not guessing, and locks out no neighbour."""
        rates = self._of(address)
        if hash(wrong) != rates.last_guess:
            rates.last_guess = hash(wrong)
            rates.guesses.take()

    def _of(self, address: str | None) -> _Rates:
        most, clock = self._most, self._clock
        known = self._rates.pop(address, None)
        self._rates[address] = known or _Rates(
            RateLimit("new calls from one address", most / _TURNOVER, 2 * most, clock),
            RateLimit("wrong keys from one address", 1, GUESSES, clock),
        )
        if len(self._rates) > MAX_ADDRESSES:
            del self._rates[next(iter(self._rates))]
        return self._rates[address]
