// The events that are one line of the timeline, in plain words. Whatever they hold goes in as text.

import { element, ms } from "./widgets.js";

const DIAL = {
  dialling: "Dialling",
  ringing: "Ringing",
  answered: "Answered",
  busy: "The line was busy",
  no_answer: "Nobody answered",
  failed: "Dialling failed",
};
const ANSWERED_BY = {
  person: "A person answered",
  screener: "A call screener answered",
  menu: "A phone menu answered",
  voicemail: "A voicemail answered",
  unknown: "Nobody spoke after the call was answered",
};
const TRANSFER = {
  holding: "the caller is on hold",
  dialling: "dialling the other party",
  joined: "the calls are joined",
};
const TURN_END = {
  finished: "it sounded finished",
  silence: "it did not sound finished",
  recogniser: "the recogniser said that it was over",
  client: "the client ended it",
  max_turn: "it reached the longest that a turn may be",
  typed: "it was typed",
  hash_key: "the # key was pressed",
  max_digits: "it had all of its digits",
  digit_timeout: "no more keys came",
};
const IGNORED = {
  backchannel: "it only showed that the caller was listening",
  no_words: "it held no words",
  background: "it was a voice in the background",
  lost: "the recogniser failed",
  cleared: "the caller’s input was cleared",
  hanging_up: "the call was ending",
};
const WAITED_FOR = { voice: "the voice", tool: "a tool", agent: "the agent’s words" };

/** A value from a later release is shown as it is. */
const named = (table, value) => (Object.hasOwn(table, value) ? table[value] : String(value));

const WORDS = {
  connected: () => "Connected",
  hangup: ({ reason }) => `Call ended: ${reason}`,
  dial: ({ status, cause }) => named(DIAL, status) + (cause ? `: ${cause}` : ""),
  answered_by: ({ who }) => named(ANSWERED_BY, who),
  transfer: ({ status }) => (status === "failed" ? "Transfer failed" : `Transfer: ${named(TRANSFER, status)}`),
  hold: ({ held }) => (held ? "The caller put the call on hold" : "The caller took the call off hold"),
  takeover: ({ active }) => (active ? "A backend took the call over" : "The backend gave the call back"),
  dtmf: ({ from, digit }) => `The ${from === "agent" ? "agent" : "caller"} pressed ${digit}`,
  failure: ({ source, cause, detail }) => `The ${source} failed: ${detail || cause}`,
  failover: ({ engine }) => `The ${engine} failed, and its fallback took over`,
  underrun: (gap) => `The reply had a gap of ${ms(gap.ms)}, waiting for ${named(WAITED_FOR, gap.cause)}`,
  audio_full: () => "The audio file is full, so the rest of the call has no sound",
  app: ({ from, data }) => `The ${from === "client" ? "client" : "agent"} sent data: ${JSON.stringify(data)}`,
  error: ({ message }) => `The client was told: ${message}`,
  wasted: () => "A reply that was begun early was thrown away",
  ignored: ({ reason }) => `Ignored a sound: ${named(IGNORED, reason)}`,
  turn_end: ({ reason, probability, silence_ms: silence }) =>
    `Turn ended: ${named(TURN_END, reason)}` +
    (probability == null ? "" : ` (${Math.round(100 * probability)}%)`) +
    (silence == null ? "" : `, after ${ms(silence)} of silence`),
};

export function note(event) {
  const { t, type, ahead, ...facts } = event;
  const raw = () => `${type} ${Object.keys(facts).length ? JSON.stringify(facts) : ""}`;
  const bad =
    ["error", "failure", "failover", "underrun", "audio_full"].includes(type) ||
    ["busy", "no_answer", "failed"].includes(event.status);
  const line = element("p", bad ? "note warn" : "note", Object.hasOwn(WORDS, type) ? WORDS[type](event) : raw());
  if (type === "transfer" && event.leg) {
    const link = Object.assign(element("a", "", event.leg), { href: `#${encodeURIComponent(event.leg)}` });
    line.append(" · ", link);
  }
  return line;
}
