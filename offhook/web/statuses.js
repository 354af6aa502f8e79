// A call's status in words, for the phone page and the call button.

export const STATUSES = {
  new: "Ready to call",
  connecting: "Calling…",
  connected: "Connected",
  reconnecting: "Reconnecting…",
  ended: "Call ended",
};
