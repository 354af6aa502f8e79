// The key or the token that the page calls with.

const STORED = `offhook token ${location.pathname}`;

/**
 * Takes a `key` or a `token` from the address, if it has one. A fragment never reaches a server or
 * its logs, and it leaves the address bar once read.
 */
export function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const kind = ["token", "key"].find((name) => given.has(name));
  if (!kind) return null;
  const credential = { [kind]: given.get(kind) };
  history.replaceState({ token: credential.token }, "", location.pathname + location.search);
  try {
    sessionStorage.setItem(STORED, credential.token ?? "");
  } catch {} // a browser that blocks cookies blocks this too, which leaves the history
  return credential;
}

/** The tab's latest token, since its holder has nothing else to call with after a reload. */
export function fromTab() {
  try {
    return { token: (sessionStorage.getItem(STORED) ?? history.state?.token) || undefined };
  } catch {
    return { token: history.state?.token };
  }
}
