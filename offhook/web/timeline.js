// What each turn waited for, its tool calls, and the server's reasons. All of it goes in as text.

import { STAGES, element, ms } from "./widgets.js";

const MAX_TURNS = 200;
const MAX_STEPS = 60; // of one turn
const MIN_SPAN_MS = 1000; // so that a quick turn looks quick
const TICK_MS = 100;
const LANES = {
  pause: STAGES.pause,
  recogniser: STAGES.recogniser,
  chat: { ...STAGES.agent, name: "Chat" },
  tool: { name: "Tools", colour: "#e5638b" },
  voice: STAGES.voice,
};
const ENDINGS = {
  finished: "it sounded finished",
  silence: "more might have come, but none did",
  recogniser: "the recogniser said so",
  client: "the client said so",
  max_turn: "it reached the longest that a turn may be",
  typed: "you sent a message",
  hash_key: "you pressed #",
  max_digits: "you pressed the last key that was expected",
  digit_timeout: "no more keys came",
};
const IGNORED = {
  backchannel: "it only showed that you were listening",
  no_words: "it held no words",
  background: "it was much quieter than you, like a voice in the background",
  lost: "the recogniser failed",
  cleared: "the call had moved on",
  hanging_up: "the call was ending",
};
const OUTCOMES = {
  error: "failed",
  abandoned: "abandoned",
  timeout: "timed out",
  late: "late",
  unknown: "no such tool",
};

/** The line for an `ignored` event. `words` are what the recogniser had made of the sound. */
export function ignoredLine({ reason }, words) {
  const what = words ? `“${words}”` : "a sound";
  return element("p", "ignored", `Ignored ${what}: ${IGNORED[reason] ?? reason}.`);
}

export class Timeline {
  #slot; #ticker;
  #turns = new Map();

  /** `slot(turn)` gives the element to draw that turn in. */
  constructor(slot) {
    this.#slot = slot;
  }

  clear() {
    this.settle();
    this.#turns.clear();
  }

  /** Shows a `step`, `turn_end` or `latency` event. */
  show(event) {
    if (!this.#turns.has(event.turn)) this.#turns.set(event.turn, new Turn());
    if (this.#turns.size > MAX_TURNS) this.#turns.delete(this.#turns.keys().next().value);
    const turn = this.#turns.get(event.turn);
    turn.add(event);
    // Until the turn is over, its steps may yet be thrown away.
    if (!turn.shown && (event.type !== "step" || event.stage === "tool")) {
      turn.showIn(this.#slot(event.turn));
    }
    turn.draw();
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
  }

  /** The call is over, so nothing more will be heard of the steps that are running. */
  settle() {
    for (const turn of this.#turns.values()) turn.settle();
    this.#tick();
  }

  #tick() {
    const running = [...this.#turns.values()].filter((turn) => turn.running);
    for (const turn of running) turn.draw();
    if (!running.length) this.#ticker = clearInterval(this.#ticker);
  }
}

class Turn {
  shown = false;
  #steps = new Map();
  #firstSound; // ms from the start of the axis
  #why = element("p", "why");
  #lanes = element("ul", "lanes");
  #tools = element("div", "tools");

  get running() {
    return [...this.#steps.values()].some((step) => !step.outcome);
  }

  showIn(slot) {
    this.shown = true;
    slot.replaceChildren(this.#why, this.#lanes, this.#tools);
  }

  add(event) {
    if (event.type === "latency") this.#firstSound = event.total_ms;
    else if (event.type === "turn_end") this.#why.textContent = ending(event);
    else this.#addStep(event);
  }

  settle() {
    if (!this.running) return;
    for (const step of this.#steps.values()) {
      if (!step.outcome) this.#addStep({ id: step.id, ms: length(step), outcome: "unfinished" });
    }
    this.draw();
  }

  draw() {
    if (!this.shown) return;
    const all = [...this.#steps.values()];
    const origin = (all.find(({ stage }) => stage === "pause") ?? all[0])?.at_ms;
    const steps = all.filter((step) => step.at_ms + length(step) >= origin);
    const ends = steps.map((step) => step.at_ms + length(step) - origin);
    const span = Math.max(MIN_SPAN_MS, this.#firstSound ?? 0, ...ends);
    const share = (time) => `${(100 * Math.max(0, time)) / span}%`;
    const lanes = Object.entries(LANES).flatMap(([stage, { name, colour }]) => {
      const own = steps.filter((step) => step.stage === stage && (step.ms || stage !== "pause"));
      if (!own.length) return [];
      const bars = own.map((step) => {
        const bar = element("i", step.outcome ?? "running");
        const [from, to] = [step.at_ms - origin, step.at_ms + length(step) - origin];
        Object.assign(bar.style, { left: share(from), width: share(to - Math.max(0, from)) });
        return Object.assign(bar, { title: `${ms(length(step))}, ${step.outcome ?? "running"}` });
      });
      const parts = [element("span", "", name), element("span", "rail", ...bars)];
      const lane = element("li", "lane", ...parts, element("span", "", ms(busy(own))));
      lane.style.setProperty("--stage", colour);
      return [lane];
    });
    if (lanes.length && this.#firstSound !== undefined) {
      const mark = element("span", "mark");
      mark.style.left = share(this.#firstSound);
      const parts = [element("span", "", "First sound"), element("span", "rail", mark)];
      lanes.push(element("li", "lane sound", ...parts, element("span", "", ms(this.#firstSound))));
    }
    this.#lanes.replaceChildren(...lanes);
  }

  #addStep(event) {
    const step = this.#steps.get(event.id) ?? { seen: performance.now() };
    this.#steps.set(event.id, Object.assign(step, event));
    if (this.#steps.size > MAX_STEPS) {
      const oldest = [...this.#steps.values()].find(({ stage }) => stage !== "pause");
      this.#steps.delete(oldest.id);
      oldest.row?.remove();
    }
    if (step.name === undefined) return;
    // The row outlasts its result's arrival, so it keeps the focus and stays open.
    step.row ??= this.#tools.appendChild(element("details", "tool", element("summary", "")));
    fillTool(step);
  }
}

function fillTool({ row, name, arguments: given, result, outcome, ms: took }) {
  const state = outcome ? [ms(took), OUTCOMES[outcome]].filter(Boolean).join(", ") : "running…";
  const summary = row.firstChild;
  summary.replaceChildren(
    element("code", "asked", element("strong", "", name), ` ${given}`),
    element("span", "took", outcome === "unfinished" ? "outlasted the call" : state),
    element("code", "result", result === undefined ? "" : `→ ${result}`),
  );
  row.dataset.outcome = outcome ?? "running";
  while (summary.nextSibling) summary.nextSibling.remove();
  for (const [label, text] of Object.entries({ Arguments: given, Result: result })) {
    if (text !== undefined) row.append(element("p", "", label), element("pre", "", indented(text)));
  }
}

function ending({ reason, silence_ms: silence, probability }) {
  const judged = reason === "finished" || reason === "silence";
  const odds = judged ? ` (${Math.round(100 * probability)}% likely complete)` : "";
  const after = silence ? ` after ${ms(silence)} of silence` : "";
  return `Turn ended${after}: ${ENDINGS[reason] ?? reason}${odds}.`;
}

function length(step) {
  return step.ms ?? performance.now() - step.seen;
}

/** The time for which any of these steps ran, since tools run side by side. */
function busy(steps) {
  let [total, until] = [0, -Infinity];
  for (const step of steps) {
    const end = step.at_ms + length(step);
    total += Math.max(0, end - Math.max(until, step.at_ms));
    until = Math.max(until, end);
  }
  return total;
}

/** JSON is laid out, unless parsing it would change a number. Other text stands as it is. */
function indented(text) {
  try {
    return /\d{16}/.test(text) ? text : JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text;
  }
}
