// A job's images side by side, and what is shown while they load or when they cannot.

import { json, patiently } from "../api.js";
import { button, el, fill, notice } from "../dom.js";
import { layerLoader } from "./loading.js";
import { stage } from "./stage.js";

export function viewer(job, signal) {
  const path = `/v1/jobs/${job.id}/layers`;
  const trouble = el("div", { class: "remarks", role: "status" });
  const body = el("div", { class: "stage" }, el("p", { class: "waiting" }, "Preparing the images…", el("progress")));
  const waiting = () => fill(trouble, notice("warn", "petac cannot be reached. Trying again…"));
  let latest = new AbortController();

  /** Run `work` in place of any that is under way. A failure leaves the viewer as it is, and offers another try. */
  async function attempt(work) {
    latest.abort();
    const own = AbortSignal.any([signal, (latest = new AbortController()).signal]);
    fill(trouble);
    try {
      await work(own);
      if (!own.aborted) fill(trouble);
    } catch (error) {
      if (own.aborted) return;
      const again = button("Try again", () => attempt(work), { class: "small" });
      fill(trouble, notice("bad", `The images cannot be shown. ${error.message} `, again));
      body.querySelector(".waiting")?.remove();
    }
  }

  attempt(async (own) => {
    const { layers, version } = await patiently(() => json(path, { signal: own }), waiting, own);
    stage(body, job, layers, layerLoader(path, version, waiting), attempt);
  });
  return el("section", { class: "viewer", "aria-label": "Images" }, trouble, body);
}
