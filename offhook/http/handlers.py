"""Being replaced by errors.py and bodies.py."""

from offhook.http.bodies import NO_STORE, cut_off, receiving
from offhook.http.bodies import read as body
from offhook.http.errors import Refusal, log, refusals

__all__ = ["NO_STORE", "Refusal", "body", "cut_off", "log", "receiving", "refusals"]
