import type { Call, CallError, ConnectOptions, ServerMessage, State, Status } from "./offhook.js";

export interface UseCallOptions extends ConnectOptions {
  /** Gets each of the server's messages. */
  onMessage?: (message: ServerMessage) => void;
}

export interface Caption {
  /** Unique in its call, for use as a key. */
  id: string;
  who: "caller" | "agent";
  text: string;
  /** False while the text may still change. */
  final: boolean;
}

export interface UseCall {
  /** The latest call, for whatever the hook leaves out. */
  call: Call | null;
  status: Status;
  state: State | null;
  /** The last 200 of the latest call. */
  captions: Caption[];
  /** What ended the call, or a problem that it survives. */
  error: CallError | null;
  muted: boolean;
  /** Places a call, unless one is in progress, and says whether it did. Call it from a click. */
  start: () => Promise<boolean>;
  hangUp: () => void;
  setMuted: (muted: boolean) => void;
  sendText: Call["sendText"];
  sendDtmf: Call["sendDtmf"];
  sendApp: Call["sendApp"];
}

/** A call as React state. Unmounting hangs up. */
export function useCall(options?: UseCallOptions): UseCall;
