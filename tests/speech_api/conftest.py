from tests.support.speech_api import hum, server, session  # noqa: F401
