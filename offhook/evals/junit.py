"""A run as JUnit XML, with a test case for each scenario."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from offhook.evals.results import Run, ScenarioResult
from offhook.evals.roles import as_text

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def render(run: Run) -> str:
    totals = {
        "name": run.name,
        "tests": str(len(run.scenarios)),
        "failures": str(sum(not each.passed for each in run.scenarios)),
        "errors": "0",
        "time": _seconds(*run.scenarios),
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, timestamp=f"{run.started:%Y-%m-%dT%H:%M:%S}")
    for scenario in run.scenarios:
        names = {"classname": run.name, "name": scenario.name}
        case = SubElement(suite, "testcase", names, time=_seconds(scenario))
        calls = list(enumerate(scenario.calls, 1))
        if not scenario.passed:
            failures = [f"call {n}: {check}" for n, call in calls for check in call.failures]
            message = "{} of {} calls passed; {}".format(*scenario.score, failures[0])
            SubElement(case, "failure", message=message).text = "\n".join(failures)
        transcripts = [f"call {n}\n{as_text(call.transcript)}" for n, call in calls]
        SubElement(case, "system-out").text = "\n\n".join(transcripts)
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- Written by offhook eval. -->\n{text}\n'


def _seconds(*scenarios: ScenarioResult) -> str:
    return f"{sum(call.seconds for each in scenarios for call in each.calls):.3f}"
