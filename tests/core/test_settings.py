"""Values that would be lost or refused later are refused at the start."""

import pytest

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"greeting": "It is \udca35"}, "--greeting: must be UTF-8"),
        ({"instructions": "Charge \udca35"}, "--instructions: must be UTF-8"),
        ({"llm_options": '{"temperature": NaN}'}, "--llm-options: must be a JSON object"),
    ],
)
def test_a_bad_value_names_its_flag(given, cause):
    with pytest.raises(OffhookError, match=cause):
        Settings.checked(**given)
