// Signing in, and showing the page that the address names.

import { patiently, SIGNED_OUT, signedIn, signIn, signOut } from "./api.js";
import { el, fill } from "./dom.js";
import { complaint, waiting } from "./messages.js";
import { calibrationsPage } from "./pages/calibrations.js";
import { jobPage } from "./pages/job.js";
import { modelsPage } from "./pages/models.js";
import { reportPage } from "./pages/report.js";
import { scansPage } from "./pages/scans.js";
import { signInPage } from "./pages/sign-in.js";

const PAGES = { calibrations: calibrationsPage, jobs: jobPage, models: modelsPage, report: reportPage };
const main = document.querySelector("main");
const nav = document.querySelector("nav");
let leaving = new AbortController();
let admitted = false;

/**
 * A page fills the element that it is given, and stops its work when the signal says that it has been left.
 * If petac cannot be reached before the page has returned, the page is begun again.
 */
async function show(page, argument) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const root = el("div", { class: "page" });
  nav.hidden = !admitted;
  fill(main, root).focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    await patiently(
      () => page(root, argument, signal),
      (error) => fill(root, waiting(error)),
      signal,
    );
  } catch (error) {
    if (!signal.aborted) root.append(complaint(error));
  }
}

function askToSignIn(reason) {
  admitted = false;
  show(signInPage, { reason, done: () => ((admitted = true), route()) });
}

/** Find out whether this browser is signed in, or use the code in its link. It is shown as a page, to be retried. */
async function admit(_, code) {
  admitted = await signedIn();
  if (code && !admitted) {
    admitted = await signIn(code).then(
      () => true,
      (error) => (error.status === 401 ? false : Promise.reject(error)),
    );
  }
  if (admitted) route();
  else askToSignIn(code && "That link has been used, or has expired.");
}

function route() {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  if (code) history.replaceState(null, "", "#/"); // the code must not stay in the browser's history
  if (!admitted) return show(admit, code);
  const [, name = "", argument = ""] = location.hash.split("/");
  const current = ["models", "calibrations"].includes(name) ? `#/${name}` : "#/";
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === current ? "page" : null;
  show(Object.hasOwn(PAGES, name) ? PAGES[name] : scansPage, argument);
}

// Reloading drops every image and upload that the page still holds.
document.querySelector("#sign-out").onclick = () =>
  signOut().then(
    () => (history.replaceState(null, ""), location.reload()),
    (error) => main.prepend(complaint(error)),
  );
addEventListener(SIGNED_OUT, () => admitted && askToSignIn("Your session has ended."));
addEventListener("hashchange", route);
// A drop that misses its target would make the browser leave the page for the file.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

route();
