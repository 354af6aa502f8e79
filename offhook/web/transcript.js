// The captions and latency bars of one call. Whatever comes from the call goes in as text.

const MAX_ROWS = 200;
const MAX_CAPTION = 20_000; // characters; a longer caption keeps its end
const MAX_UNHEARD = 300;
const FULL_BAR_MS = 2000; // bars share a scale, so that turns can be compared at a glance
const STAGES = {
  pause: ["Pause", "Silence before the server acts"],
  recogniser: ["Recogniser", "Speech to text"],
  agent: ["Agent", "Until the reply’s first words are written"],
  voice: ["Voice", "Text to the first audio"],
  hold: ["Hold", "Ready, but waiting for your turn to end"],
};

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children); // strings become text nodes
  return node;
}

const ms = (value) => `${Math.round(value).toLocaleString("en")} ms`;

function stageLabel(stage, suffix = "") {
  const [name, title] = STAGES[stage] ?? [stage, ""];
  const label = Object.assign(element("li", "stage", name + suffix), { title });
  label.dataset.stage = stage;
  return label;
}

export function legend() {
  return Object.keys(STAGES).map((stage) => stageLabel(stage));
}

export class Transcript {
  #list; #announce;
  #turns = new Map();
  #unsent = element("div", "unsent"); // always the last row
  #following = true;

  /** `announce` gets each finished line, since word by word would swamp a screen reader. */
  constructor(list, announce) {
    this.#list = list;
    this.#announce = announce;
    let [top, height] = [0, 0];
    list.addEventListener("scroll", () => {
      const back = list.scrollTop < top && list.clientHeight === height; // and not by a resize
      if (list.scrollHeight - list.scrollTop - list.clientHeight < 40) this.#following = true;
      else if (back) this.#following = false;
      top = list.scrollTop;
    });
    list.addEventListener("toggle", () => this.#follow(), { capture: true });
    new ResizeObserver(() => {
      height = list.clientHeight;
      this.#follow();
    }).observe(list);
  }

  clear() {
    this.#list.replaceChildren();
    this.#turns.clear();
    this.#following = true;
  }

  /** Shows one event from the server. */
  show(event) {
    if (event.type === "transcript") this.#caller(event);
    else if (event.type === "word") this.#word(event);
    else if (event.type === "reply") this.#reply(event);
    else if (event.type === "interruption") this.#cut(event);
    else if (event.type === "latency") this.#latency(event);
    else if (event.type === "error") this.#error(event);
    this.#follow();
  }

  /** Shows the typed texts that the server has not confirmed, each with a note. */
  showUnsent(texts, note) {
    const lines = texts.map((text) => element("p", "line", text, element("small", "", note)));
    for (const line of lines) line.dir = "auto";
    this.#unsent.replaceChildren(...lines);
    if (lines.length) this.#list.append(this.#unsent);
    else this.#unsent.remove();
    this.#follow();
  }

  /** The call is over, so no caption is still growing. */
  settle() {
    for (const line of this.#list.querySelectorAll(".live")) line.classList.remove("live");
  }

  #caller({ turn, text, final }) {
    this.#caption(turn, "caller", text, !final);
    if (final && text) this.#announce(`You: ${text}`);
  }

  #word({ turn, text }) {
    const before = this.#turns.get(turn)?.querySelector(".agent .heard")?.textContent ?? "";
    this.#caption(turn, "agent", before + text, true);
  }

  #reply({ turn, text }) {
    this.#caption(turn, "agent", text, false);
    if (text) this.#announce(`Agent: ${text}`);
  }

  #cut({ turn, heard, unheard }) {
    const marks = [element("span", "cut", "cut off")];
    const more = unheard.length > MAX_UNHEARD ? "…" : "";
    if (unheard) marks.push(element("del", "unheard", unheard.slice(0, MAX_UNHEARD)), more);
    this.#caption(turn, "agent", heard, false, heard || unheard ? marks : []);
    if (heard) this.#announce(`Agent, cut off: ${heard}`);
  }

  #latency({ turn, total_ms: total, stages }) {
    const bar = element("span", "bar");
    const figures = element("ul", "stages");
    bar.style.width = `${Math.min(100, (100 * total) / FULL_BAR_MS)}%`;
    for (const stage of new Set([...Object.keys(STAGES), ...Object.keys(stages)])) {
      if (!(stage in stages)) continue;
      const label = stageLabel(stage, ` ${ms(stages[stage])}`);
      const part = Object.assign(element("span", ""), { title: label.textContent });
      part.dataset.stage = stage;
      part.style.flexGrow = stages[stage];
      bar.append(part);
      figures.append(label);
    }
    const track = element("span", "track", bar);
    const summary = element("summary", "", track, element("span", "total", ms(total)));
    summary.setAttribute("aria-label", `Answered in ${ms(total)}`);
    const slot = this.#turn(turn).querySelector(".latency");
    slot.replaceChildren(element("details", "", summary, figures));
  }

  #error({ message }) {
    this.#add(element("p", "fault", message));
    this.#announce(`Error: ${message}`);
  }

  #caption(turn, side, text, live, marks = []) {
    const line = this.#turn(turn).querySelector(`.${side}`);
    line.classList.toggle("live", live);
    if (!text && !marks.length) return line.replaceChildren();
    const who = element("span", "offscreen", side === "caller" ? "You: " : "Agent: ");
    const shown = text.length > MAX_CAPTION ? `…${text.slice(-MAX_CAPTION)}` : text;
    const heard = element("span", "heard", shown);
    heard.dir = "auto";
    line.replaceChildren(who, heard, ...marks);
  }

  #turn(id) {
    if (!this.#turns.has(id)) {
      const lines = [element("p", "line caller"), element("p", "line agent")];
      this.#turns.set(id, element("div", "turn", ...lines, element("div", "latency")));
      this.#add(this.#turns.get(id));
    }
    return this.#turns.get(id);
  }

  #add(row) {
    this.#list.insertBefore(row, this.#unsent.isConnected ? this.#unsent : null);
    if (this.#list.childElementCount <= MAX_ROWS) return;
    this.#list.firstElementChild.remove();
    for (const [id, turn] of this.#turns) if (!turn.isConnected) this.#turns.delete(id);
  }

  #follow() {
    if (this.#following) this.#list.scrollTop = this.#list.scrollHeight;
  }
}
