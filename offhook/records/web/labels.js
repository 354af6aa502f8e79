// Lays one lane's words along the waveform. Wherever words are left out, "…" stands for them.

const GAP = 5; // pixels between phrases
const SLACK = 50; // pixels by which a phrase may push the next one along
const SEGMENTS = new Intl.Segmenter(undefined, { granularity: "word" });

/**
 * `phrases` are lists of `{left, text}`, with `left` in pixels, and `measure(text)` gives a width.
 * Returns what to draw, in the same form, with no overlaps.
 */
export function layOut(phrases, width, measure) {
  const placed = [];
  let free = 0;
  const place = (left, text) => {
    left = Math.max(left, free);
    placed.push({ left, text });
    free = left + measure(text) + GAP;
  };
  phrases.forEach((phrase, n) => {
    const words = phrase.filter(({ left }) => left >= 0 && left < width);
    if (!words.length) return;
    const limit = Math.min(width, (phrases[n + 1]?.[0].left ?? Infinity) + SLACK);
    const ends = [...words.slice(1).map(({ left }) => left - GAP), limit];
    const roomy = words.every(({ left, text }, i) => left + measure(text.trim()) <= ends[i]);
    if (roomy && words[0].left >= free) {
      for (const { left, text } of words) place(left, text.trim());
      return;
    }
    const rest = phrase.slice(phrase.indexOf(words[0])).map(({ text }) => text);
    const whole = (words[0] === phrase[0] ? "" : "…") + rest.join("").trim();
    const text = shorten(whole, limit - Math.max(words[0].left, free), measure);
    if (text !== "…" || !placed.at(-1)?.text.endsWith("…")) place(words[0].left, text);
  });
  return placed;
}

function shorten(text, room, measure) {
  if (measure(text) <= room) return text;
  let kept = "";
  for (const { index, segment, isWordLike } of SEGMENTS.segment(text)) {
    if (!isWordLike) continue;
    const longer = text.slice(0, index + segment.length);
    if (measure(`${longer}…`) > room) break;
    kept = longer;
  }
  return `${kept}…`;
}
