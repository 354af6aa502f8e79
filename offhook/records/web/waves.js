// Both sides' waveforms: a window that follows the cursor, and the whole call beneath it.

import { layOut } from "./labels.js";
import { STAGES, clock, element } from "./widgets.js";

export const PEAKS_A_SECOND = 50;
const PAUSED = "not recorded";
const BASELINES = { caller: 28, tool: 119, agent: 191 };

/** A canvas cannot use CSS variables, so the browser is asked what they come to. */
function colours() {
  const probe = document.body.appendChild(element("i", ""));
  const all = {};
  for (const name of ["you", "them", "ink", "faint", "warn", "rule"]) {
    probe.style.color = `var(--${name})`;
    all[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return all;
}

export class Waves {
  /** Two bytes, the caller's and the agent's, for each 20 ms. */
  peaks = new Uint8Array();
  marks = [];
  #detail; #overview;
  #start = 0; #span = 30; #cursor = 0;
  #colours = colours();
  #whole; // the overview's columns, which a long call makes too dear for every frame

  constructor(detail, overview, seek) {
    this.#detail = detail;
    this.#overview = overview;
    detail.onclick = (click) => seek(this.#start + (click.offsetX / detail.clientWidth) * this.#shown);
    overview.onclick = (click) => seek((click.offsetX / overview.clientWidth) * this.seconds);
    new ResizeObserver(() => this.draw()).observe(detail);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => {
      this.#colours = colours();
      this.draw();
    };
  }

  get seconds() { return this.peaks.length / 2 / PEAKS_A_SECOND; }
  get #shown() { return Math.min(this.#span, this.seconds) || 1; }

  zoom(factor) {
    this.#span = Math.min(600, Math.max(2, this.#shown * factor));
    this.#start = this.#cursor - this.#span / 2;
    this.draw();
  }

  draw(cursor = this.#cursor) {
    const span = this.#shown;
    this.#cursor = cursor;
    if (cursor < this.#start || cursor > this.#start + span) this.#start = cursor - span / 10;
    this.#start = Math.max(0, Math.min(this.#start, this.seconds - span));
    this.#drawDetail(this.#start, span);
    this.#drawOverview(span);
  }

  #drawDetail(start, span) {
    const [pen, width, height] = blank(this.#detail);
    const tones = this.#colours;
    const x = (t) => ((Math.min(t, start + span) - start) / span) * width;
    const write = (text, left, top, colour) => {
      pen.fillStyle = colour;
      pen.fillText(text, left, top);
    };
    const measure = (text) => pen.measureText(text).width;
    const step = [1, 2, 5, 10, 30, 60, 300].find((each) => (each / span) * width > 70) ?? 300;
    for (let t = Math.ceil(start / step) * step; t < start + span; t += step) {
      box(pen, tones.rule, x(t), 0, 1, height);
      if (x(t) + 4 + measure(clock(t)) <= width) write(clock(t), x(t) + 4, 12, tones.faint);
    }
    this.#bars(pen, this.#columns(start, span, width), [62, 146], 28);
    const lanes = { caller: [], tool: [], agent: [] };
    const placed = ({ t, text }) => ({ left: ((t - start) / span) * width, text });
    for (const { kind, t, end = t, words, stage } of this.marks) {
      if (end < start || t > start + span) continue;
      if (kind === "stage") box(pen, STAGES[stage]?.colour ?? tones.faint, x(t), 100, x(end) - x(t), 7);
      else if (kind === "paused") {
        box(pen, tones.faint, x(t), 0, x(end) - x(t), height, 0.18);
        const left = Math.max(0, x(t)) + 6;
        if (left + measure(PAUSED) <= x(end)) write(PAUSED, left, 56, tones.faint);
      } else if (kind === "cut") {
        box(pen, tones.warn, x(t), 110, 1.5, 68);
        write("cut off", Math.min(x(t) + 4, width - measure("cut off")), 176, tones.warn);
      } else lanes[kind].push(words.map(placed));
    }
    for (const [kind, phrases] of Object.entries(lanes)) {
      const labels = layOut(phrases, width, measure);
      for (const { left, text } of labels) write(text, left, BASELINES[kind], tones.ink);
    }
    box(pen, tones.ink, x(this.#cursor) - 0.75, 0, 1.5, height);
  }

  #drawOverview(span) {
    const [pen, width, height] = blank(this.#overview);
    const x = (t) => (t / (this.seconds || 1)) * width;
    if (this.#whole?.peaks !== this.peaks || this.#whole.width !== width) {
      this.#whole = { peaks: this.peaks, width, columns: this.#columns(0, this.seconds, width) };
    }
    if (span < this.seconds) box(pen, this.#colours.faint, x(this.#start), 0, x(span), height, 0.25);
    this.#bars(pen, this.#whole.columns, [10, 26], 8);
    box(pen, this.#colours.ink, x(this.#cursor) - 0.75, 0, 1.5, height);
  }

  /** For each side, the highest peak under each pixel. */
  #columns(start, span, width) {
    const index = (pixel) => Math.floor((start + (pixel / width) * span) * PEAKS_A_SECOND);
    return [0, 1].map((side) => Uint8Array.from({ length: width }, (_, pixel) => {
      const [first, last] = [index(pixel), index(pixel + 1)];
      let most = this.peaks[2 * first + side] ?? 0;
      for (let at = first + 1; at < last; at++) most = Math.max(most, this.peaks[2 * at + side] ?? 0);
      return most;
    }));
  }

  #bars(pen, columns, middles, reach) {
    columns.forEach((column, side) => {
      pen.fillStyle = this.#colours[side ? "them" : "you"];
      column.forEach((peak, pixel) => {
        const half = Math.max(0.5, (peak / 255) * reach);
        pen.fillRect(pixel, middles[side] - half, 1, 2 * half);
      });
    });
  }
}

function blank(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  return [pen, width, height];
}

function box(pen, colour, left, top, width, height, alpha = 1) {
  Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });
  pen.fillRect(left, top, width, height);
  pen.globalAlpha = 1;
}
