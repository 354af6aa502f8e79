"""Says numbers, codes, addresses and signs as a person would.

A plain whole number is left to the voice, and so is whatever a rule cannot be sure of.
"""

from functools import cache

from offhook.core.languages.table import Reading
from offhook.tts.text.rules.addresses import Addresses
from offhook.tts.text.rules.amounts import Amounts
from offhook.tts.text.rules.codes import Codes
from offhook.tts.text.rules.dates import Dates
from offhook.tts.text.rules.digits import Digits
from offhook.tts.text.rules.matching import Rule
from offhook.tts.text.rules.numbers import Numbers
from offhook.tts.text.rules.roman import Roman
from offhook.tts.text.rules.signs import Signs
from offhook.tts.text.rules.times import Times
from offhook.tts.text.rules.web import Web


@cache
def rules_for(reading: Reading) -> list[Rule]:
    """The rules of one language. Where two match, the earlier one wins."""
    codes, digits, signs = Codes(reading), Digits(reading), Signs(reading)
    return [
        *codes.shaped_rules(),
        *Web(reading).rules(),
        *signs.shorthand_rules(),
        *digits.shaped_rules(),
        *Addresses(reading).rules(),
        *Dates(reading).rules(),
        *Times(reading).rules(),
        *Amounts(reading).rules(),
        *codes.rules(),
        *digits.rules(),
        *Roman(reading).rules(),
        *Numbers(reading).rules(),
        *signs.rules(),
    ]
