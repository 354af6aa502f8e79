// What the page says when something goes wrong: a title, what to do, and the buttons to offer.

const PROBLEMS = {
  "microphone-denied": {
    title: "The microphone is blocked",
    text: "Allow it in the site settings, beside the address bar, then try again.",
    actions: ["retry", "type"],
  },
  "microphone-missing": {
    title: "No microphone found",
    text: "Plug one in or choose another, then try again.",
    actions: ["retry", "type"],
  },
  "microphone-busy": {
    title: "The microphone won’t start",
    text: "Another app may be using it. Close that app or choose another microphone.",
    actions: ["retry", "type"],
  },
  "insecure-context": {
    title: "The microphone needs a secure page",
    text: "Open this page over HTTPS, or at localhost on the machine that serves it.",
    actions: ["type"],
  },
  "autoplay-blocked": {
    title: "The sound is off",
    text: "Your browser wants a click before it plays the agent’s voice.",
    actions: ["sound"],
  },
  unauthorized: {
    title: "This server needs a key",
    text: "Enter the key that it was started with.",
    actions: ["key"],
  },
  expired: {
    title: "This link has expired",
    text: "Go back to where you got it, and ask for a new one.",
    actions: [],
  },
  used: {
    title: "This link has been used",
    text: "To call again, go back to where you got it and ask for a new one.",
    actions: [],
  },
  "bad-link": {
    title: "This link doesn’t work",
    text: "Check that you have all of it, or ask for a new one.",
    actions: [],
  },
  unavailable: {
    title: "The server can’t take a call yet",
    text: "It is starting, stopping or busy. Try again in a moment.",
    quote: true,
  },
  unreachable: {
    title: "Can’t reach the server",
    text: "Check that it is running and that you are online.",
  },
  timeout: {
    title: "The call didn’t connect",
    text: "The server is slow to answer, or a firewall or VPN blocks its audio (UDP).",
  },
  "no-media": {
    title: "The audio can’t get through",
    text: "A firewall or VPN may block UDP. Try another network.",
  },
  "no-network": {
    title: "The browser has no network to call over",
    text: "It needs one even for a server on this machine. Join any network, or turn off what blocks WebRTC.",
  },
  dropped: {
    title: "The line dropped",
    text: "Check your connection and that the server is running, then try again.",
  },
};

const HANGUPS = {
  agent: "The agent ended the call.",
  idle: "The line was quiet for too long.",
  api: "The application ended the call.",
  shutdown: "The server is shutting down. Call again in a moment.",
  dropped: "The line dropped.",
  too_long: "The call reached its time limit.",
  error: "Something failed on the server. Its log says what.",
};

export function forProblem({ cause, message }) {
  const advice = PROBLEMS[cause] ?? { title: "The call failed", text: message };
  return { actions: ["retry"], detail: advice.quote ? message : "", ...advice };
}

export function forHangup(reason) {
  const text = HANGUPS[reason] ?? "The server ended the call.";
  return { title: "Call ended", text, actions: ["again"], calm: true };
}
