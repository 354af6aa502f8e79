from offhook.core.languages import language
from offhook.tts.text.script import Script


def say(text, tag="en", pronunciations=None):
    """What is spoken, which must be the same whole and a character at a time."""
    results = set()
    for chunks in ([text], text):
        script = Script(language(tag), pronunciations or {})
        clauses = [clause for chunk in chunks for clause in script.feed(chunk)] + script.flush()
        results.add(" ".join(clause.spoken for clause in clauses))
    (result,) = results
    return result
