// How a job looks, in the list and on its own page.

import { request } from "../api.js";
import { badge, button, el, fill } from "../dom.js";
import { count, day, OUTPUT_NAMES, words } from "../format.js";
import { complaint } from "../messages.js";

const TONES = { succeeded: "good", delivered: "good", failed: "bad", held: "warn", running: "busy", pending: "busy" };
const STAGES = { running: "", "finding series": "Reading", network: "Computing the CT", checks: "Checking" };

export const jobName = (job) => `Job ${job.id.slice(0, 8)}`;
export const isUnfinished = (job) => ["receiving", "queued", "running"].includes(job.status);
export const isBusy = (job) => isUnfinished(job) || job.deliveries.some((delivery) => delivery.status === "pending");
export const hasResult = (job) => job.status === "succeeded" && !job.erased;
export const wasStopped = (job) => job.status === "failed" && "preview" in job.links;

/** The patient's name, of a job or of a series in a drop. This and `exam` are erased with a job's images. */
export const patientName = ({ patient_name: name, erased }) =>
  name?.replace(/[=^]+$/, "").replace(/\^+/, ", ").replace(/\^+/g, " ") || (erased ? "Erased job" : "Unnamed patient");

const examParts = ({ patient_id: id, study_date: date, accession }) =>
  [id && `ID ${id}`, date && `Exam ${date}`, accession && `Accession ${accession}`].filter(Boolean);

export const exam = (job) =>
  el(
    "div",
    { class: "exam" },
    examParts(job).map((part, index) => [index > 0 && " · ", el("span", {}, part)]),
  );

/** Says how long petac keeps the images, once the job has ended. */
export function retention(job) {
  if (job.erased || isUnfinished(job)) return "";
  return job.kept_until ? `Kept until ${day(job.kept_until)}` : "Kept until it is delivered";
}

export function status(job) {
  const { done, total } = job.progress;
  const moving = job.status === "running" || job.status === "receiving";
  return el(
    "div",
    { class: "status" },
    job.erased ? badge("", "Erased") : badge(TONES[job.status] ?? "", words(job.status)),
    job.superseded_by && badge("warn", "Superseded"),
    moving && el("progress", { max: total || null, value: total ? done : null, "aria-label": "Progress" }),
    moving && el("span", { class: "muted" }, job.status === "receiving" ? count(done, "slice") : stage(job.stage)),
  );
}

function stage(name) {
  if (!name.startsWith("writing")) return STAGES[name] ?? words(name);
  return `Writing: ${OUTPUT_NAMES[name.split(/\W/)[1]] ?? "the result"}`;
}

export const deliveryBadge = (delivery) =>
  badge(TONES[delivery.status] ?? "", `${delivery.destination}: ${delivery.status}`);

function deletion(job) {
  const whose = [patientName(job), examParts(job).join(" · "), job.label].filter(Boolean).join("\n");
  return (
    `Erase this job's images from petac?\n\n${whose}\n\n` +
    "Any job that it supersedes is erased too. What has been delivered or downloaded stays where it is."
  );
}

/** The buttons that apply to the job as it stands. `changed` is called after each has done its work. */
export function actions(job, changed) {
  const path = `/v1/jobs/${job.id}`;
  const refusal = el("div", { class: "refusal" });
  const action = (text, method, suffix, question) => {
    async function act(event) {
      // By the second click of a double click, another button may lie under the pointer.
      if (event.detail > 1 || (question && !confirm(question))) return;
      await request(path + suffix, { method })
        .then(changed)
        .catch((error) => fill(refusal, complaint(error)));
    }
    return button(text, act, { "data-key": text, "aria-label": `${text} ${jobName(job)}` });
  };
  const undelivered = job.deliveries.some((delivery) => ["held", "failed", "cancelled"].includes(delivery.status));
  const mayRetry = !job.superseded_by && (job.status === "succeeded" ? undelivered : !isUnfinished(job));
  const look = job.superseded_by ? "button" : "button primary";
  const download = { class: look, href: `${path}/result`, download: true, "data-key": "Download" };
  return el(
    "div",
    { class: "actions" },
    !job.erased && [
      hasResult(job) && el("a", download, "Download"),
      isBusy(job) && action("Cancel", "POST", "/cancel"),
      mayRetry && action("Retry", "POST", "/retry"),
      action("Delete", "DELETE", "", deletion(job)),
      refusal,
    ],
  );
}
