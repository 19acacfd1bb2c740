// The validation report of a batch: wait for its jobs, have each measured, then show the report.

import { jobQuery, json, request } from "../api.js";
import { el, fill } from "../dom.js";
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
    await request(path, { signal }); // a frame would show a refusal as raw JSON
  } finally {
    working.remove();
  }
  const download = el(
    "a",
    { class: "button primary", href: path, download: "petac-validation.html" },
    "Download the report",
  );
  fill(
    root,
    el("div", { class: "job-head" }, el("div", {}, title), download),
    el("iframe", { class: "report", src: path, title: "Validation report", sandbox: true }),
  );
}
