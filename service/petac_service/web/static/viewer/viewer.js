// A job's images side by side.

import { json } from "../api.js";
import { el, fill, notice } from "../dom.js";

export function viewer(job, signal) {
  const waiting = el("p", { class: "waiting", role: "status" }, "Preparing the images…", el("progress"));
  const root = el("section", { class: "viewer", "aria-label": "Images" }, waiting);
  const fail = (error) => {
    const preview = el("img", { src: `/v1/jobs/${job.id}/preview.png`, alt: "A preview of the result" });
    if (!signal.aborted) fill(root, notice("bad", `The viewer cannot start. ${error.message}`), preview);
  };
  // NiiVue is large, and only this page needs it.
  Promise.all([json(`/v1/jobs/${job.id}/layers`, { signal }), import("./stage.js")])
    .then(([listing, { stage }]) => stage(root, job, listing, signal, fail))
    .catch(fail);
  return root;
}
