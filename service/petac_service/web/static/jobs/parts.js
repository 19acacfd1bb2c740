// How a job looks, in the list and on its own page.

import { request } from "../api.js";
import { badge, button, el, fill, notice } from "../dom.js";
import { words } from "../format.js";

const TONES = { succeeded: "good", delivered: "good", failed: "bad", held: "warn", running: "busy", pending: "busy" };
const DELETION =
  "Erase this job's images from petac, and those of any job that it supersedes? " +
  "What has been delivered or downloaded stays where it is.";

export const jobName = (job) => `Job ${job.id.slice(0, 8)}`;
export const isUnfinished = (job) => ["receiving", "queued", "running"].includes(job.status);
export const isBusy = (job) => isUnfinished(job) || job.deliveries.some((delivery) => delivery.status === "pending");
export const hasResult = (job) => job.status === "succeeded" && !job.erased;
export const wasStopped = (job) => job.status === "failed" && "preview" in job.links;

/** Whose exam it is. All of this is erased with the job's images. */
export function patient(job) {
  const parts = [
    job.patient_name?.replace(/[=^]+$/, "").replace(/\^+/, ", ").replace(/\^+/g, " "),
    job.patient_id && `ID ${job.patient_id}`,
    job.study_date,
    job.accession && `Accession ${job.accession}`,
  ].filter(Boolean);
  return parts.length > 0 && el("div", { class: "patient" }, parts.join(" · "));
}

export function status(job) {
  const { done, total } = job.progress;
  const moving = job.status === "running" || job.status === "receiving";
  return el(
    "div",
    { class: "status" },
    job.erased ? badge("", "Erased") : badge(TONES[job.status] ?? "", words(job.status)),
    job.superseded_by && badge("warn", "Superseded"),
    moving && el("progress", { max: total || null, value: total ? done : null, "aria-label": job.stage }),
    moving && el("span", { class: "muted" }, job.status === "receiving" ? `${done} slices` : job.stage),
  );
}

export const deliveryBadge = (delivery) =>
  badge(TONES[delivery.status] ?? "", `${delivery.destination}: ${delivery.status}`);

/** The buttons that apply to the job as it stands. `changed` is called after each has done its work. */
export function actions(job, changed) {
  const path = `/v1/jobs/${job.id}`;
  const refusal = el("div", { class: "refusal" });
  const action = (text, method, suffix, question) => {
    async function act() {
      if (question && !confirm(question)) return;
      await request(path + suffix, { method })
        .then(changed)
        .catch((error) => fill(refusal, notice("bad", error.message)));
    }
    return button(text, act, { "data-key": text, "aria-label": `${text} ${jobName(job)}` });
  };
  const undelivered = job.deliveries.some((delivery) => ["held", "failed", "cancelled"].includes(delivery.status));
  const mayRetry = !job.superseded_by && (job.status === "succeeded" ? undelivered : !isUnfinished(job));
  const download = { class: "button primary", href: `${path}/result`, download: true, "data-key": "Download" };
  return el(
    "div",
    { class: "actions" },
    !job.erased && [
      hasResult(job) && el("a", download, "Download"),
      isBusy(job) && action("Cancel", "POST", "/cancel"),
      mayRetry && action("Retry", "POST", "/retry"),
      action("Delete", "DELETE", "", DELETION),
      refusal,
    ],
  );
}
