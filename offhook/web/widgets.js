// What the phone page and the record viewer both draw. Whatever they are given goes in as text.

const FULL_BAR_MS = 2000; // bars share a scale, so that turns can be compared at a glance
export const STAGES = {
  pause: { name: "Pause", colour: "#929bad", title: "Silence before the server acts" },
  recogniser: { name: "Recogniser", colour: "#3d8bf0", title: "Speech to text" },
  agent: { name: "Agent", colour: "#eaa221", title: "Until the reply’s first words are written" },
  voice: { name: "Voice", colour: "#17ad8f", title: "Text to the first audio" },
  hold: { name: "Hold", colour: "#c579dc", title: "Ready, but waiting for your turn to end" },
};

export const $ = (id) => document.getElementById(id);
export const ms = (value) => `${Math.round(value).toLocaleString("en")} ms`;
export const legend = () => Object.keys(STAGES).map((stage) => stageLabel(stage));

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children); // strings become text nodes
  return node;
}

export function clock(seconds, digits = 0) {
  const rest = Math.floor((seconds % 60) * 10 ** digits) / 10 ** digits;
  return `${Math.floor(seconds / 60)}:${rest < 10 ? "0" : ""}${rest.toFixed(digits)}`;
}

/** A `latency` event as a coloured bar and a list of its figures. */
export function latencyBar({ total_ms: total, stages }) {
  const [bar, figures] = [element("span", "bar"), element("ul", "stages")];
  bar.style.width = `${Math.min(100, (100 * total) / FULL_BAR_MS)}%`;
  for (const [stage, value] of Object.entries(stages ?? {})) {
    const label = figures.appendChild(stageLabel(stage, ` ${ms(value)}`));
    const part = Object.assign(bar.appendChild(element("span", "")), { title: label.textContent });
    part.style.cssText = `${label.style.cssText} flex-grow: ${Number(value)}`;
  }
  return [element("span", "track", bar), figures];
}

function stageLabel(stage, suffix = "") {
  const { name = stage, colour = "var(--faint)", title = "" } = { ...STAGES[stage] };
  const label = Object.assign(element("li", "stage", name + suffix), { title });
  label.style.setProperty("--stage", colour);
  return label;
}
