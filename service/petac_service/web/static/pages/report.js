// The validation report of a batch: wait for its jobs, have each measured, then show the report.

import { jobQuery, json, request } from "../api.js";
import { button, el, fill } from "../dom.js";
import { count } from "../format.js";
import { isUnfinished } from "../jobs/parts.js";

export async function reportPage(root, list, signal) {
  const ids = list.split(",").map(encodeURIComponent);
  const title = el("h1", {}, "Validation report");
  const [bar, step] = [
    el("progress", { max: ids.length + 1, value: 0, "aria-label": "Report" }),
    el("p", { role: "status" }),
  ];
  const working = el("div", { class: "card" }, step, bar);
  fill(root, title, working);

  const path = `/v1/comparisons/report.html?${jobQuery(ids)}`;
  const sandbox = "allow-same-origin allow-top-navigation-by-user-activation"; // and no scripts
  const frame = el("iframe", { class: "report", src: path, title: "Validation report", sandbox, hidden: true });
  try {
    for (const [done, id] of ids.entries()) {
      bar.value = done;
      fill(step, `Waiting for scan ${done + 1} of ${ids.length}…`);
      while (isUnfinished(await json(`/v1/jobs/${id}?wait=20`, { signal })));
      fill(step, `Comparing scan ${done + 1} of ${ids.length} with its reference…`);
      await request(`/v1/comparisons/${id}`, { method: "POST", signal });
    }
    bar.value = ids.length;
    fill(step, `Writing the report of ${count(ids.length, "scan")}…`);
    root.append(frame);
    await new Promise((loaded) => (frame.onload = loaded));
    if (!frame.contentDocument?.querySelector("#conclusion")) {
      frame.remove();
      await request(path, { signal }); // throws the reason, which the frame holds as raw JSON if at all
      throw new Error("The report could not be loaded. Reload the page.");
    }
  } finally {
    working.remove();
  }
  const download = button("Download the report", () => save(frame.contentDocument), { class: "primary" });
  root.prepend(el("div", { class: "job-head" }, el("div", {}, title), download));
  frame.hidden = false;
}

/** Save what the screen shows. The gateway would write another report once a job has been deleted or has run again. */
function save(report) {
  const copy = report.documentElement.cloneNode(true);
  for (const link of copy.querySelectorAll("a")) link.setAttribute("href", link.href); // with the gateway's address
  const href = URL.createObjectURL(new Blob(["<!doctype html>\n", copy.outerHTML], { type: "text/html" }));
  el("a", { href, download: `petac-validation-${report.querySelector("time").dateTime}.html` }).click();
  URL.revokeObjectURL(href);
}
