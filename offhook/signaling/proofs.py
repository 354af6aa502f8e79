"""Checking a signature or a password that a peer has sent."""

import hmac


def same(given: str, wanted: str) -> bool:
    """In constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))
