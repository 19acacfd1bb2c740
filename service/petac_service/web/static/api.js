// Talking to the gateway. The session is a cookie that no script can read; only the fact of it is remembered here.

const REMEMBERED = "petac-signed-in";
const UNREACHABLE = "petac cannot be reached. Check the network, and that petac is running.";
const PROXY_ERRORS = [502, 503, 504];

export const SIGNED_OUT = "signedout";

/** Resolves to a good response. Any other throws the gateway's own sentence. */
export async function request(path, options = {}) {
  const response = await fetch(path, options).catch((error) => {
    throw lost(error);
  });
  if (!response.ok) throw failure(response.status, await response.json().catch(() => null));
  return response;
}

export const json = async (path, options) =>
  (await request(path, options)).json().catch((error) => {
    throw lost(error);
  });

/** Resolves to what `step` gives. While petac cannot be reached, it tells `onwait` and tries again. */
export async function patiently(step, onwait, signal) {
  for (;;) {
    try {
      return await step();
    } catch (error) {
      if (!error.passing || signal?.aborted) throw error;
      onwait(error);
    }
    await sleep(1000);
    signal?.throwIfAborted();
  }
}

export const jobQuery = (ids) => new URLSearchParams(ids.map((id) => ["job", id])).toString();

/** By XMLHttpRequest, since fetch does not report how much has been sent. */
export function upload(path, form, onprogress, signal) {
  return new Promise((resolve, reject) => {
    const sending = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    sending.upload.onprogress = (event) => onprogress(event.loaded, event.total);
    sending.onload = () =>
      sending.status === 200 ? resolve(sending.response) : reject(failure(sending.status, sending.response));
    sending.onerror = () => reject(new Error("The upload broke off. Check that petac is running, and send it again."));
    sending.onabort = () => reject(signal.reason);
    signal.onabort = () => sending.abort();
    sending.open("POST", path);
    sending.send(form);
  });
}

/** Call `step` again and again until `signal` ends it. It returns the pause in ms; a hidden tab is not polled. */
export async function poll(step, onerror, signal) {
  while (!signal.aborted) {
    let pause = 3000;
    try {
      if (!document.hidden) pause = await step();
    } catch (error) {
      if (!signal.aborted) onerror(error);
    }
    await sleep(pause);
  }
}

export async function signIn(secret) {
  // A header takes nothing but ASCII, and fetch would report anything else as a lost connection.
  const bearer = secret.trim().replace(/[^ -~]/g, "?");
  await request("/v1/session", { method: "POST", headers: { Authorization: `Bearer ${bearer}` } });
  localStorage.setItem(REMEMBERED, "yes");
}

export async function signOut() {
  await request("/v1/session", { method: "DELETE" });
  localStorage.removeItem(REMEMBERED);
}

export async function signedIn() {
  if (!(REMEMBERED in localStorage)) return false;
  return request("/v1/session").then(Boolean, (error) => {
    if (error.status !== 401) throw error;
    return false;
  });
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const lost = (error) => (error.name === "AbortError" ? error : Object.assign(new Error(UNREACHABLE), { passing: true }));

function failure(status, problem) {
  if (status === 401) dispatchEvent(new Event(SIGNED_OUT));
  const passing = problem ? problem.code === "database_unavailable" : PROXY_ERRORS.includes(status);
  const message = problem?.detail ?? (passing ? UNREACHABLE : `petac answered with status ${status}.`);
  return Object.assign(new Error(message), { status, passing });
}
