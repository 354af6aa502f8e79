// A call to an offhook server, for any page to import. It stands alone; see docs/browser.md.

const GATHERING_MS = 1000; // then the offer goes; later candidates still reach an open server
const RECOVERY_MS = 10_000; // for a connection to come back, if the server cannot resume a call
const CHECK_MS = 500; // between looks at the packets received, which come even in silence
const SILENT_CHECKS = 5; // without a packet, until the connection counts as lost
const RETRY_MS = 1000; // between tries to resume a call
const ANSWER_MS = 5000; // for the answer in one such try
const CONNECT_MS = 8000; // and then for its connection
const TAIL_MS = 400; // lets a goodbye leave the browser's buffers after the server hangs up
const TYPING_MS = 500; // between reports that the caller is typing
const MAX_QUEUED = 100;
const MAX_TEXT = 4000;
const MAX_MESSAGE = 65_536; // bytes

const SERVER_EVENTS = new Set(
  "state transcript word interruption reply latency app error hangup hold takeover transfer"
    .split(" "),
);
const HTTP_CAUSES = { 401: "unauthorized", 429: "unavailable", 503: "unavailable" };
const TOKEN_CAUSES = { expired: /\bexpired\b/, used: /already been used/ }; // in a 401's message
const MICROPHONE_CAUSES = {
  NotAllowedError: "microphone-denied",
  SecurityError: "microphone-denied",
  NotFoundError: "microphone-missing",
  OverconstrainedError: "microphone-missing",
};

/** `message` is for people, and `cause` is a short fixed string for programs. */
export class CallError extends Error {
  name = "CallError";

  constructor(cause, message) {
    super(message, { cause });
  }
}

/** The microphones to choose from. Browsers list them only once one has been allowed. */
export async function microphones() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  return devices
    .filter((device) => device.kind === "audioinput" && device.deviceId)
    .map((device) => ({ id: device.deviceId, label: device.label }));
}

/** One call. Add listeners, then `connect()`. To call again, make another. */
export class Call extends EventTarget {
  #status = "new";
  #muted = false;
  #unsent = new Map(); // by number, the messages that the server has not confirmed, and their JSON
  #numbered = 0;
  #posted = 0; // the number of the last message that the channel was given
  #received = 0; // events
  #repeats = 0; // of those, how many a new connection is about to bring again
  #packets = 0;
  #silentChecks = 0;
  #resuming = false;
  #hungUp = false; // by the server
  #typedAt = -Infinity;
  #over = new AbortController(); // whatever the call opens, it closes on this signal
  #switches = 0;
  #peer; #sender; #receiver; #channel; #track; #speaker; #context; #meters; #recovery;
  #address; #auth; #servers; // the call's URL, and the headers and ICE servers that placed it
  #terms; // the server's `resume` message

  /** `new`, `connecting`, `connected`, `reconnecting` or `ended`. */
  get status() {
    return this.#status;
  }

  /** The id of the microphone in use, or null. */
  get microphone() {
    return this.#track ? (this.#track.getSettings().deviceId ?? "") : null;
  }

  get muted() {
    return this.#muted;
  }

  set muted(muted) {
    this.#muted = Boolean(muted);
    if (this.#track) this.#track.enabled = !muted;
  }

  /** How loud each side is now, from 0 (-60 dBFS or less) to 1. */
  get levels() {
    return { caller: this.#meters?.caller.level ?? 0, agent: this.#meters?.agent.level ?? 0 };
  }

  /** The messages that the server has not yet confirmed, oldest first. */
  get unsent() {
    return [...this.#unsent.values()].map(({ message }) => message);
  }

  /** Resolves once the call is connected, or rejects with a CallError. Call it from a click. */
  async connect(options = {}) {
    if (this.#status !== "new") throw new CallError("invalid", "This call was already placed.");
    this.#setStatus("connecting");
    try {
      await Promise.race([this.#dial(options), once(this.#over.signal, "abort")]);
    } catch (error) {
      this.#fail(error instanceof CallError ? error.cause : "failed", error.message);
    }
    this.#over.signal.throwIfAborted();
  }

  /** Ends the call, at any time. */
  hangUp() {
    this.#end({ by: "caller" });
  }

  /** Switches to a microphone's id, true (the default one) or false. A failure keeps the old. */
  async setMicrophone(microphone) {
    if (!this.#sender || this.#over.signal.aborted) throw noCall();
    const mine = ++this.#switches;
    const track = microphone === false ? null : await openMicrophone(microphone);
    if (mine !== this.#switches || this.#over.signal.aborted) return track?.stop();
    this.#track?.stop();
    this.#track = track;
    this.#meters.caller.follow(track);
    if (track) {
      track.enabled = !this.#muted;
      track.onended = () => this.#replaceLostMicrophone();
    }
    await this.#sender.replaceTrack(track);
    this.#emit("microphone", { id: this.microphone });
  }

  /** Starts the sound. After an `autoplay-blocked` problem, call it from a click. */
  play() {
    if (!this.#speaker || this.#over.signal.aborted) return;
    this.#context.resume().catch(() => {}); // rejects if the call ends first
    this.#speaker.play().catch((error) => {
      if (error.name !== "NotAllowedError") return;
      this.#emit("problem", new CallError("autoplay-blocked", "The browser blocked the sound."));
    });
  }

  sendText(text) {
    if ([...text].length > MAX_TEXT) {
      throw new CallError("invalid", `A typed turn is at most ${MAX_TEXT} characters.`);
    }
    this.#send({ type: "text", text });
  }

  sendDtmf(digit) {
    if (!/^[0-9*#A-D]$/.test(digit)) throw new CallError("invalid", "A key is one of 0-9*#A-D.");
    this.#send({ type: "dtmf", digit: String(digit) });
  }

  sendApp(data) {
    this.#send({ type: "app", data });
  }

  /** Keeps a caller who is writing from being taken for idle. Call it at each keystroke. */
  sendTyping() {
    if (this.#channel?.readyState !== "open") return;
    if (performance.now() - this.#typedAt < TYPING_MS) return;
    this.#typedAt = performance.now();
    this.#channel.send(JSON.stringify({ type: "typing" }));
  }

  /** The browser's own RTCStatsReport: packets, jitter, audio energy. */
  async stats() {
    if (!this.#peer || this.#over.signal.aborted) throw noCall();
    return this.#peer.getStats();
  }

  async #dial({ url, token, key = token, microphone = true, iceServers, timeoutMs = 15_000 }) {
    const { signal } = this.#over;
    const server = url ? new URL(url, location.href) : new URL("..", import.meta.url);
    const api = server.origin + server.pathname.replace(/\/?$/, "/v1");
    if (typeof key === "function") key = await key();
    if (key && /[^ -~]/.test(key)) throw new CallError("unauthorized", "A key is plain ASCII.");
    const auth = (this.#auth = key ? { Authorization: `Bearer ${key}` } : {});
    signal.throwIfAborted();
    const servers = iceServers ?? listServers(api, auth, signal); // while the microphone opens
    this.#build();
    const opened = once(this.#channel, "open");
    await this.setMicrophone(microphone);
    signal.throwIfAborted();
    this.play(); // a page that holds a microphone may play sound, so this comes second

    // The deadline starts here, since a person may take any time over the permission prompt.
    const deadline = AbortSignal.timeout(timeoutMs);
    const late = () => {
      if (this.#peer.remoteDescription && offline(this.#peer)) this.#drop();
      else this.#fail("timeout", `No connection after ${timeoutMs / 1000} s.`);
    };
    deadline.addEventListener("abort", late, { signal });

    this.#servers = await servers;
    this.#peer.setConfiguration({ ...this.#peer.getConfiguration(), iceServers: this.#servers });
    await this.#peer.setLocalDescription();
    await gathered(this.#peer);
    signal.throwIfAborted();
    // Hanging up lets this request finish: only its answer tells which call to delete.
    const answer = await offer(`${api}/calls`, auth, this.#peer.localDescription.sdp, deadline);
    this.#address = answer.address;
    this.#atEnd(() => this.#delete());
    signal.throwIfAborted();
    await this.#peer.setRemoteDescription({ type: "answer", sdp: answer.sdp });
    await opened;
    deadline.removeEventListener("abort", late);
    this.#flush();
    const checks = setInterval(() => this.#countPackets(), CHECK_MS);
    this.#atEnd(() => clearInterval(checks));
    this.#setStatus("connected");
  }

  #build() {
    this.#speaker = new Audio();
    this.#context = new AudioContext();
    this.#meters = { caller: new Meter(this.#context), agent: new Meter(this.#context) };
    this.#use(newConnection([]));

    addEventListener("pagehide", () => this.hangUp(), { signal: this.#over.signal });
    this.#atEnd(() => {
      clearTimeout(this.#recovery);
      this.#track?.stop();
      this.#peer.close();
      this.#context.close();
      this.#speaker.srcObject = this.#track = this.#meters = null;
    });
  }

  /** Puts the call on this connection, and closes the one before. */
  #use({ peer, sender, receiver, channel }) {
    if (this.#peer) {
      this.#channel.onmessage = this.#channel.onclose = this.#peer.onconnectionstatechange = null;
      this.#peer.close();
    }
    [this.#peer, this.#sender, this.#receiver, this.#channel] = [peer, sender, receiver, channel];
    this.#packets = this.#silentChecks = 0;
    peer.onconnectionstatechange = channel.onclose = () => this.#connectionChanged();
    channel.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#speaker.srcObject = new MediaStream([receiver.track]);
    this.#meters.agent.follow(receiver.track);
  }

  #send(message) {
    if (this.#over.signal.aborted) throw noCall();
    const json = JSON.stringify({ ...message, id: this.#numbered + 1 });
    if (new TextEncoder().encode(json).length > MAX_MESSAGE) {
      throw new CallError("invalid", `A message is at most ${MAX_MESSAGE} bytes of JSON.`);
    }
    if (this.#numbered - this.#posted >= MAX_QUEUED) {
      throw new CallError("invalid", `At most ${MAX_QUEUED} messages can wait for the connection.`);
    }
    this.#unsent.set(++this.#numbered, { message, json });
    this.#flush();
    this.#emit("unsent", { unsent: this.unsent });
  }

  #flush() {
    if (this.#channel?.readyState !== "open") return;
    for (const [id, { json }] of this.#unsent) if (id > this.#posted) this.#channel.send(json);
    this.#posted = this.#numbered;
  }

  /** Typed text counts once it is in a turn, since it may arrive too late to become one. */
  #confirmTyped(said) {
    for (const [id, { message }] of this.#unsent) {
      if (message.type !== "text") continue;
      const padded = (words) => ` ${words} `.replace(/[\s\x85]+/g, " ");
      const [rest, typed] = [said, message.text].map(padded);
      if (!rest.includes(typed)) continue;
      said = rest.replace(typed, " "); // texts that waited are joined in one turn
      this.#confirm(id);
    }
  }

  #confirm(id) {
    if (this.#unsent.delete(id)) this.#emit("unsent", { unsent: this.unsent });
  }

  #receive(message) {
    if (message.type === "resume") return void (this.#terms = message);
    if (this.#repeats > 0) return void this.#repeats--;
    this.#received++;
    if (message.type === "ack") {
      if (this.#unsent.get(message.id)?.message.type !== "text") this.#confirm(message.id);
      return;
    }
    if (message.type === "transcript" && message.final) this.#confirmTyped(message.text);
    if (message.type === "hangup") {
      this.#hungUp = true;
      setTimeout(() => this.#end({ by: "server", reason: message.reason }), TAIL_MS);
    }
    this.#emit("message", message);
    if (SERVER_EVENTS.has(message.type)) this.#emit(message.type, message);
  }

  /** A browser takes several seconds more to call a silent connection disconnected. */
  async #countPackets() {
    const receiver = this.#receiver;
    const reports = await receiver.getStats().catch(() => new Map());
    if (receiver !== this.#receiver) return;
    const inbound = [...reports.values()].find(({ type }) => type === "inbound-rtp");
    const packets = inbound?.packetsReceived ?? 0;
    this.#silentChecks = packets > this.#packets ? 0 : this.#silentChecks + 1;
    this.#packets = packets;
    this.#connectionChanged();
  }

  #connectionChanged() {
    if (this.#hungUp || this.#over.signal.aborted) return;
    const state = this.#peer.connectionState;
    const broken = state === "failed" || [state, this.#channel.readyState].includes("closed");
    const up = !broken && state === "connected" && this.#silentChecks < SILENT_CHECKS;
    if (broken && !(this.#terms && this.#status !== "connecting")) {
      this.#drop();
    } else if (!up && this.#status === "connected") {
      const wait = this.#terms ? this.#terms.seconds * 1000 : RECOVERY_MS;
      this.#recovery = setTimeout(() => this.#drop(), wait);
      this.#setStatus("reconnecting");
      if (this.#terms) this.#resume();
    } else if (up && this.#status === "reconnecting") {
      clearTimeout(this.#recovery);
      this.#setStatus("connected");
    }
  }

  /** Tries new connections until one works, the old one comes back, or the call is over. */
  async #resume() {
    if (this.#resuming) return;
    this.#resuming = true;
    while (this.#status === "reconnecting" && !this.#hungUp) {
      const next = newConnection(this.#servers);
      const close = () => next.peer.close();
      this.#over.signal.addEventListener("abort", close);
      try {
        await this.#moveTo(next);
      } catch {
        close();
      }
      this.#over.signal.removeEventListener("abort", close);
      await delay(RETRY_MS);
    }
    this.#resuming = false;
  }

  async #moveTo(next) {
    const { peer, channel } = next;
    await peer.setLocalDescription();
    await gathered(peer);
    if (offline(peer) || this.#status !== "reconnecting") throw new Error("no offer to make");
    const { sdp } = peer.localDescription;
    const response = await fetch(`${this.#address}/resume`, {
      method: "POST",
      headers: { ...this.#auth, "Content-Type": "application/json" },
      body: JSON.stringify({ sdp, secret: this.#terms.secret, received: this.#received }),
      signal: AbortSignal.timeout(ANSWER_MS),
    });
    if (response.status === 404 && !this.#hungUp) this.#drop();
    if (!response.ok) throw new Error("refused");
    await peer.setRemoteDescription({ type: "answer", sdp: await response.text() });
    await new Promise((resolve, reject) => {
      setTimeout(reject, CONNECT_MS);
      channel.onmessage = ({ data }) => resolve(this.#carryOn(next, JSON.parse(data)));
    });
  }

  /** The server has moved the call to `next`, and said where each side's messages go on. */
  #carryOn(next, { first, last_id }) {
    this.#use(next);
    this.#sender.replaceTrack(this.#track ?? null).catch(() => {}); // if the call ends first
    this.play();
    this.#repeats = Math.max(0, this.#received - first);
    this.#received = Math.max(this.#received, first);
    this.#posted = last_id;
    this.#flush();
    this.#connectionChanged();
  }

  /** The server is left to time out a call that has dropped, so that it too says `dropped`. */
  #delete() {
    if (!this.#address || (this.#terms && this.#over.signal.reason.cause === "dropped")) return;
    const request = { method: "DELETE", headers: this.#auth, keepalive: true };
    fetch(`${this.#address}?by=caller`, request).catch(() => {});
  }

  /** The microphone was unplugged or its permission withdrawn: try the default one. */
  async #replaceLostMicrophone() {
    try {
      await this.setMicrophone(true);
    } catch (error) {
      if (this.#over.signal.aborted) return;
      await this.setMicrophone(false);
      this.#emit("problem", error);
    }
  }

  #drop() {
    if (this.#status !== "connecting") this.#fail("dropped", "The line dropped.");
    else if (!offline(this.#peer)) this.#fail("no-media", "No audio path to the server.");
    else this.#fail("no-network", "The browser has no network to call over.");
  }

  #fail(cause, message) {
    this.#end({ by: "error", error: new CallError(cause, message) });
  }

  #end(how) {
    if (this.#over.signal.aborted) return;
    this.#over.abort(how.error ?? new CallError("cancelled", "The call was hung up."));
    this.#setStatus("ended");
    this.#emit("ended", { ...how, unsent: this.unsent });
  }

  #atEnd(close) {
    if (this.#over.signal.aborted) close();
    else this.#over.signal.addEventListener("abort", close);
  }

  #setStatus(status) {
    this.#status = status;
    this.#emit("status", { status });
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

/** The loudness of one track. It only listens, so it adds no delay. */
class Meter {
  #analyser; #source;
  #samples = new Float32Array(1024);

  constructor(context) {
    this.#analyser = new AnalyserNode(context, { fftSize: this.#samples.length });
  }

  follow(track) {
    this.#source?.disconnect();
    this.#source = track && this.#analyser.context.createMediaStreamSource(new MediaStream([track]));
    this.#source?.connect(this.#analyser);
  }

  get level() {
    if (!this.#source) return 0;
    this.#analyser.getFloatTimeDomainData(this.#samples);
    const power = this.#samples.reduce((sum, x) => sum + x * x, 0) / this.#samples.length;
    return Math.min(1, Math.max(0, 1 + (10 * Math.log10(power)) / 60));
  }
}

function newConnection(iceServers) {
  const peer = new RTCPeerConnection({ bundlePolicy: "max-bundle", iceServers });
  // Two-way even without a microphone, so that one can be added with no second offer.
  const { sender, receiver } = peer.addTransceiver("audio");
  receiver.jitterBufferTarget = 0;
  const channel = peer.createDataChannel("events", { protocol: "resume" });
  return { peer, sender, receiver, channel };
}

/** Browsers do not call over loopback, so even a server on this machine needs a network. */
function offline(peer) {
  return !peer.localDescription?.sdp.includes("a=candidate");
}

async function openMicrophone(id) {
  if (!navigator.mediaDevices) {
    throw new CallError("insecure-context", "A microphone needs HTTPS or localhost.");
  }
  const audio = { echoCancellation: true, noiseSuppression: true, channelCount: 1 };
  if (id && id !== true) audio.deviceId = { exact: id };
  try {
    return (await navigator.mediaDevices.getUserMedia({ audio })).getAudioTracks()[0];
  } catch (error) {
    const cause = MICROPHONE_CAUSES[error.name] ?? "microphone-busy";
    throw new CallError(cause, `Cannot use the microphone: ${error.message || error.name}`);
  }
}

/** The server's STUN and TURN servers. A failure is left for the offer to meet, and to report. */
async function listServers(api, headers, signal) {
  const listed = fetch(`${api}/ice`, { headers, signal }).then((response) => response.json());
  return (await listed.catch(() => null))?.iceServers ?? [];
}

/** Posts an offer. Gives the answer, and the call's URL. */
async function offer(calls, auth, sdp, signal) {
  const headers = { ...auth, "Content-Type": "application/sdp" };
  const response = await fetch(calls, { method: "POST", headers, body: sdp, signal }).catch(() => {
    // A browser reports a refusal to share the answer just as it does a server that is down.
    const foreign = new URL(calls).origin !== location.origin;
    const hint = foreign ? `, or its --allow-origins lacks ${location.origin}` : "";
    throw new CallError("unreachable", `Cannot reach ${calls}${hint}.`);
  });
  if (!response.ok) {
    const body = await response.json().catch(() => null); // a proxy's refusal is not JSON
    const message = body?.error?.message ?? `The server answered ${response.status}.`;
    const cause = HTTP_CAUSES[response.status] ?? "refused";
    const stale = Object.keys(TOKEN_CAUSES).find((each) => TOKEN_CAUSES[each].test(message));
    throw new CallError((cause === "unauthorized" && stale) || cause, message);
  }
  // Only the id is taken, because the server does not know a proxy's path prefix.
  const id = response.headers.get("Location")?.split("/").pop();
  return { sdp: await response.text(), address: id && `${calls}/${id}` };
}

/** There is no trickle. A relay is the last kind of candidate to come, and one is enough. */
function gathered(peer) {
  return new Promise((resolve) => {
    const check = () => peer.iceGatheringState === "complete" && resolve();
    peer.onicegatheringstatechange = check;
    peer.onicecandidate = ({ candidate }) => candidate?.type === "relay" && resolve();
    setTimeout(resolve, GATHERING_MS);
    check();
  });
}

function once(target, type) {
  return new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
}

function delay(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

function noCall() {
  return new CallError("invalid", "There is no call in progress.");
}
