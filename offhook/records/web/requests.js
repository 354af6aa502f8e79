// Asking the viewer's server. An error's `cause` is the status, if there was an answer.

export const POLL_MS = 2000;
const PATIENCE_MS = 20_000; // a request that hangs must not end the polling

export async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("The viewer’s server does not answer. Is “offhook view” still running?");
  });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response;
}

export const json = async (path) => (await get(path)).json();
