export type Status = "new" | "connecting" | "connected" | "reconnecting" | "ended";
export type State = "listening" | "hearing" | "thinking" | "speaking";

export type Cause =
  | "microphone-denied" | "microphone-missing" | "microphone-busy" | "insecure-context"
  | "unauthorized" | "unavailable" | "refused" | "expired" | "used"
  | "unreachable" | "timeout" | "no-media" | "no-network" | "dropped"
  | "autoplay-blocked" | "cancelled" | "invalid" | "failed";

/** `message` is for people, and `cause` is a short fixed string for programs. */
export class CallError extends Error {
  constructor(cause: Cause, message: string);
  cause: Cause;
}

export interface ConnectOptions {
  /** The server. By default the one that the module came from, so bundled code must give it. */
  url?: string | URL;
  /** A token is good for one call, so a function that fetches a new one may stand in for it. */
  token?: string | (() => string | Promise<string>);
  /** The server's key. Never give it to visitors. */
  key?: string;
  /** An id from `microphones()`, true (the default) or false for none. */
  microphone?: string | boolean;
  /** By default the server's. */
  iceServers?: RTCIceServer[];
  /** By default 15,000. */
  timeoutMs?: number;
}

export type ClientMessage =
  | { type: "text"; text: string }
  | { type: "dtmf"; digit: string }
  | { type: "app"; data: unknown };

/** The server's messages that are also events of their own. */
export interface ServerEvents {
  state: { type: "state"; turn: number; state: State };
  transcript: { type: "transcript"; turn: number; text: string; final: boolean };
  word: { type: "word"; turn: number; text: string };
  interruption: { type: "interruption"; turn: number; heard: string; unheard: string };
  reply: { type: "reply"; turn: number; text: string };
  latency: { type: "latency"; turn: number; total_ms: number; stages: Record<string, number> };
  app: { type: "app"; data: unknown };
  error: { type: "error"; message: string };
  hangup: { type: "hangup"; reason: string };
  hold: { type: "hold"; held: boolean };
  takeover: { type: "takeover"; active: boolean };
  transfer: { type: "transfer"; status: "holding" | "dialling" | "joined" | "failed"; leg?: string };
}

/** A server may send other types too. Ignore those that you do not know. */
export type ServerMessage =
  | ServerEvents[keyof ServerEvents]
  | { type: "timeline" | "step" | "turn_end" | "ignored"; [key: string]: unknown };

export type Ended = { unsent: ClientMessage[] } & (
  | { by: "caller"; reason?: undefined; error?: undefined }
  | { by: "server"; reason: string; error?: undefined }
  | { by: "error"; reason?: undefined; error: CallError }
);

/** The `detail` of each event of a `Call`. */
export interface CallEvents extends ServerEvents {
  message: ServerMessage;
  status: { status: Status };
  microphone: { id: string | null };
  unsent: { unsent: ClientMessage[] };
  problem: CallError;
  ended: Ended;
}

/** The microphones to choose from. Browsers list them only once one has been allowed. */
export function microphones(): Promise<{ id: string; label: string }[]>;

/** One call. Add listeners, then `connect()`. To call again, make another. */
export class Call extends EventTarget {
  readonly status: Status;
  /** The id of the microphone in use. */
  readonly microphone: string | null;
  /** How loud each side is now, from 0 to 1. */
  readonly levels: { caller: number; agent: number };
  /** The messages that the server has not yet confirmed, oldest first. */
  readonly unsent: ClientMessage[];
  muted: boolean;

  /** Resolves once the call is connected, or rejects with a CallError. Call it from a click. */
  connect(options?: ConnectOptions): Promise<void>;
  hangUp(): void;
  /** Switches to a microphone's id, true (the default one) or false. A failure keeps the old. */
  setMicrophone(microphone: string | boolean): Promise<void>;
  /** Starts the sound. After an `autoplay-blocked` problem, call it from a click. */
  play(): void;
  sendText(text: string): void;
  /** One of `0-9*#A-D`. */
  sendDtmf(digit: string | number): void;
  sendApp(data: unknown): void;
  /** Keeps a caller who is writing from being taken for idle. Call it at each keystroke. */
  sendTyping(): void;
  stats(): Promise<RTCStatsReport>;

  addEventListener<Type extends keyof CallEvents>(
    type: Type,
    listener: (event: CustomEvent<CallEvents[Type]>) => void,
    options?: boolean | AddEventListenerOptions,
  ): void;
  addEventListener(...words: Parameters<EventTarget["addEventListener"]>): void;
  removeEventListener<Type extends keyof CallEvents>(
    type: Type,
    listener: (event: CustomEvent<CallEvents[Type]>) => void,
    options?: boolean | EventListenerOptions,
  ): void;
  removeEventListener(...words: Parameters<EventTarget["removeEventListener"]>): void;
}
