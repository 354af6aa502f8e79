"""A run as one HTML page, with no scripts and nothing to fetch."""

import jinja2

from offhook.evals.results import Run

_STYLE = """
:root { color-scheme: light dark; --good: light-dark(#146c2e, #7bd88f);
  --bad: light-dark(#b3261e, #ff9b93); --dim: light-dark(#5c6370, #a5abb6); }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin: 2.5rem 0 .5rem; font-size: 1.2rem; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: .4rem .5rem .4rem 0; border-bottom: 1px solid #8884; }
th, td + td { overflow-wrap: normal; }
details { border: 1px solid #8885; border-radius: .5rem; padding: .5rem .8rem; margin: .5rem 0; }
summary { cursor: pointer; }
ul { list-style: none; padding: 0; } li { margin: .3rem 0; }
dl { display: grid; grid-template-columns: 3.5rem 1fr; gap: .3rem .5rem; }
dd { margin: 0; white-space: pre-line; } small { display: block; }
dt, small, .dim, .note { color: var(--dim); }
.tool { font: .85rem/1.75 ui-monospace, monospace; }
.passed, .better { color: var(--good); } .failed, .worse { color: var(--bad); }
@media (max-width: 30rem) { table { font-size: .8rem; } }
"""

_PAGE = """\
{% macro verdict(passed) %}
{% set word = "passed" if passed else "failed" %}
<b class="{{ word }}">{{ word | capitalize }}</b>
{%- endmacro %}
{% macro transcript(lines) %}
<dl>
{% for line in lines %}
<dt>{{ line.who if line.who != "note" else "" }}</dt>
<dd class="{{ line.who }}" dir="auto">{{ line.text }}
  {%- if line.who == "tool" %}({{ line.arguments }})<small>→ {{ line.result }}</small>{% endif %}
  {%- if line.cut_off %}<small>cut off</small>{% endif %}
  {%- if line.heard is not none %}<small>heard as: {{ line.heard or "nothing" }}</small>{% endif %}
  {%- if line.talked_over %}<small class="failed">talked over</small>{% endif %}
  {%- if line.wait is not none %}<small>waited {{ "%.2f" % line.wait }} s</small>{% endif -%}
</dd>
{% endfor %}
</dl>
{% endmacro %}
<!doctype html>
<!-- Written by offhook eval. -->
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ run.name }}: {{ run.summary }}</title>
<style>{{ style | safe }}</style>
<main>
<h1>{{ run.name }}</h1>
<p class="dim">{{ run.agent }} · {{ run.model }} · {{ run.started.strftime("%Y-%m-%d %H:%M %Z") }}
<p><b>{{ run.summary }}.</b>
<table>
<tr><th>Scenario<th>Result<th>Last run<th>Longest wait
{% for scenario in run.scenarios %}
<tr><td><a href="#scenario-{{ loop.index }}">{{ scenario.name }}</a>
<td>{{ verdict(scenario.passed) }} {{ scenario.score | join("/") }}
<td class="{{ scenario.change }}">{{ scenario.comparison }}
<td>{{ "none" if scenario.longest_wait is none else "%.2f s" % scenario.longest_wait }}
<span class="dim">by {{ "audio" if scenario.audio else "text" }}</span>
{% endfor %}
</table>
<p class="dim">By audio, a wait runs from the end of the caller's speech to the agent's first word
other than a filler.
By text, it is the agent's own time, without the pause, the recogniser or the voice.
{% for scenario in run.scenarios %}
<h2 id="scenario-{{ loop.index }}">{{ scenario.name }}</h2>
<p>{{ verdict(scenario.passed) }}: {{ scenario.score | join(" of ") }} passed, and
{{ "%g" % (scenario.pass_rate * 100) }}% must.
{% set first_failed = scenario.calls | selectattr("failures") | first | default(none) %}
{% for call in scenario.calls %}
<details{{ " open" if call is sameas first_failed else "" }}>
<summary>Call {{ loop.index }}: {{ verdict(not call.failures) }}
<span class="dim">in {{ "%.1f" % call.seconds }} s</span></summary>
<ul>
{% for check in call.checks %}
<li>{{ verdict(check.passed) }} {{ check.wanted }}<small>{{ check.found }}</small>
{% endfor %}
</ul>
{{ transcript(call.transcript) }}
</details>
{% endfor %}
{% if scenario.recorded %}
<details><summary>The recorded call</summary>{{ transcript(scenario.recorded) }}</details>
{% endif %}
{% endfor %}
</main>
</html>
"""


def render(run: Run) -> str:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return pages.from_string(_PAGE).render(run=run, style=_STYLE)
