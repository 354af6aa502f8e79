// A call as React state.

import { useCallback, useEffect, useMemo, useRef, useState } from "react";

import { Call, CallError } from "./offhook.js";

const MAX_CAPTIONS = 200;
const NO_CALL = { call: null, status: "new", state: null, captions: [], error: null, muted: false };

/** Takes the options of `Call.connect`, and `onMessage`. Unmounting hangs up. */
export function useCall(options = {}) {
  const [view, setView] = useState(NO_CALL);
  const current = useRef(null);
  const latest = useRef(options);
  useEffect(() => void (latest.current = options));
  useEffect(() => () => current.current?.hangUp(), []);

  const start = useCallback(async () => {
    if (current.current && current.current.status !== "ended") return false;
    const call = (current.current = new Call());
    const on = (type, change) =>
      call.addEventListener(type, ({ detail }) =>
        setView((old) => (old.call === call ? { ...old, ...change(detail, old) } : old)),
      );
    setView({ ...NO_CALL, call });
    on("status", ({ status }) => ({ status }));
    on("state", ({ state }) => ({ state }));
    on("problem", (error) => ({ error }));
    on("ended", ({ error = null }) => ({ state: null, error }));
    for (const type of ["transcript", "word", "reply", "interruption"]) {
      on(type, (event, old) => ({ captions: captioned(old.captions, event) }));
    }
    call.addEventListener("message", ({ detail }) => latest.current.onMessage?.(detail));
    return call.connect(latest.current).then(() => true, () => false); // `ended` has the error
  }, []);

  const actions = useMemo(() => {
    const call = () => {
      if (current.current) return current.current;
      throw new CallError("invalid", "There is no call in progress.");
    };
    return {
      hangUp: () => current.current?.hangUp(),
      sendText: (text) => call().sendText(text),
      sendDtmf: (digit) => call().sendDtmf(digit),
      sendApp: (data) => call().sendApp(data),
      setMuted(muted) {
        if (!current.current) return;
        current.current.muted = muted;
        setView((old) => ({ ...old, muted: Boolean(muted) }));
      },
    };
  }, []);

  return { ...view, start, ...actions };
}

/** The captions after one more event. One with no text is withdrawn. */
function captioned(captions, event) {
  const who = event.type === "transcript" ? "caller" : "agent";
  const id = `${who}-${event.turn}`;
  const old = captions.find((each) => each.id === id);
  const text = event.type === "word" ? (old?.text ?? "") + event.text : (event.heard ?? event.text);
  const caption = { id, who, text, final: event.final ?? event.type !== "word" };
  const all = old ? captions.map((each) => (each === old ? caption : each)) : [...captions, caption];
  return all.filter((each) => each.text).slice(-MAX_CAPTIONS);
}
