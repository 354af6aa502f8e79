"""A route declares who may use it: `web.get(path, allow(Allow.TOKEN, handler))`.

One that declares nothing needs the key. `access.py` does the checking.
"""

from enum import Flag, auto
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler


class Allow(Flag):
    """Who gets in besides the holder of the key, and what the request then does."""

    KEY_ONLY = 0
    ANYONE = auto()
    TWILIO = auto()
    """The handler checks this carrier's own credentials."""
    TELNYX = auto()
    PLIVO = auto()
    VONAGE = auto()
    EXOTEL = auto()
    TOKEN = auto()
    CLIENT_SECRET = auto()
    ANY_SITE = auto()
    """Pages of every origin may call it."""
    NEW_CALL = auto()
    """It spends the token, and takes one of its address's slots."""
    SPEECH = auto()
    """It takes one of its address's slots."""
    HANG_UP = auto()
    """A token is good only for the call that it started, which is the route's `{id}`."""
    RESUME = auto()
    """The same, and the handler also checks the call's own secret."""


CARRIERS = Allow.TWILIO | Allow.TELNYX | Allow.PLIVO | Allow.VONAGE | Allow.EXOTEL


def allow(rule: Allow, handler: Handler) -> Handler:
    marked = partial(handler)
    vars(marked)["allowed"] = rule
    return marked


def allowed(handler: Handler) -> Allow:
    return getattr(handler, "allowed", Allow.KEY_ONLY)


def prefix(request: web.Request) -> str:
    """Under which the app is mounted, or empty. For a request to one of the `/v1/` routes."""
    return request.rel_url.raw_path.rpartition("/v1/")[0]
