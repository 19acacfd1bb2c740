import { json, poll } from "../api.js";
import { badge, bullets, el, facts, fill, notice, section, table } from "../dom.js";
import { checkName, count, limits, moment, number, OUTPUT_NAMES, words } from "../format.js";
import {
  actions,
  deliveryBadge,
  exam,
  hasResult,
  isBusy,
  jobName,
  patientName,
  retention,
  status,
  wasStopped,
} from "../jobs/parts.js";
import { complaint, explained } from "../messages.js";
import { viewer } from "../viewer/viewer.js";

const WAYS = { rest: "upload", stow: "DICOMweb", "c-store": "DICOM (C-STORE)" };

export async function jobPage(root, id, signal) {
  const path = `/v1/jobs/${encodeURIComponent(id)}`;
  const [head, trouble, remarks, images, details] = ["job-head", "stack", "stack", "stack", "columns"].map((name) =>
    el("div", { class: name }),
  );
  const complain = (error) => fill(trouble, complaint(error));
  let shown = "";

  async function refresh() {
    const job = await json(path, { signal });
    fill(trouble);
    if (shown === (shown = JSON.stringify(job))) return job;
    fill(
      head,
      el(
        "div",
        {},
        el("h1", {}, patientName(job)),
        exam(job),
        el("p", { class: "muted" }, [job.label, jobName(job), retention(job)].filter(Boolean).join(" · ")),
      ),
      status(job),
      actions(job, refresh),
    );
    fill(remarks, warnings(job));
    fill(details, checks(job), deliveries(job), validation(job.validation), record(job));
    if (!hasResult(job)) fill(images, wasStopped(job) && stoppedPicture(job));
    else if (!images.querySelector(".viewer")) fill(images, viewer(job, signal));
    return job;
  }

  await refresh();
  fill(root, head, trouble, remarks, images, details);
  poll(async () => (isBusy(await refresh()) ? 700 : 5000), complain, signal);
}

/** What a scan that a check has stopped leaves instead of a result. A retry writes a new picture. */
function stoppedPicture(job) {
  const src = `${job.links.preview}?at=${encodeURIComponent(job.finished_at)}`;
  const report = el("a", { class: "button", href: job.links.report, download: "report.json" }, "Download the report");
  return section(
    "Why it was stopped",
    el("p", {}, "A check has stopped this scan, so no CT or corrected PET was made or sent. These images only show why."),
    el("img", { class: "stopped", src, alt: "The picture of the stopped scan" }),
    el("div", { class: "actions" }, report),
  );
}

const jobLink = (id) => el("a", { href: `#/jobs/${id}` }, jobName({ id }));

function warnings(job) {
  const proportional = hasResult(job) && job.outputs.ac?.unit === "proportional";
  return [
    job.error && notice(job.status === "failed" ? "bad" : "warn", explained(job.error.detail)),
    job.superseded_by &&
      notice("bad", "The series was sent again, so do not use this job. ", jobLink(job.superseded_by), " supersedes it."),
    job.superseded_series.map(({ destination, series_uid, images }) =>
      notice(
        "bad",
        `The archive ${destination} was sent ${images ? count(images, "image") : "images"} of a superseded result, ` +
          `which petac cannot take back. Remove that series there: ${series_uid}`,
      ),
    ),
    job.erased && notice("", "The images of this job have been erased."),
    proportional &&
      notice(
        "warn",
        "The corrected PET is in proportional units, not SUV: this scanner is not calibrated. ",
        ["See ", el("a", { href: "#/calibrations" }, "Calibrations"), "."],
      ),
    job.validation?.status === "mismatched" && notice("warn", explained(job.validation.detail)),
    job.overridden.map((text) => notice("warn", "Outside the model's card, and run all the same: ", explained(text))),
  ];
}

function checks(job) {
  const rows = job.checks.map((check) => [
    checkName(check.name),
    check.value == null ? "none" : number(check.value),
    limits(check.low, check.high),
    check.passed ? badge("good", "Passed") : badge("bad", "Failed"),
  ]);
  return [
    rows.length > 0 && section("Checks", table(["Check", "Value", "Limits", "Result"], rows)),
    job.notes.length > 0 && section("Notes", bullets(job.notes.map(explained))),
  ];
}

function deliveries(job) {
  const entries = job.deliveries.map((delivery) =>
    el(
      "div",
      {},
      el("p", {}, deliveryBadge(delivery), ` ${delivery.outputs.map((name) => OUTPUT_NAMES[name]).join(", ")}`),
      el(
        "p",
        { class: "muted" },
        delivery.detail && explained(delivery.detail),
        delivery.images_total > 0 &&
          !["cancelled", "held"].includes(delivery.status) &&
          ` ${delivery.images_arrived} of ${delivery.images_total} images have arrived.`,
        delivery.next_attempt_at && ` Next try: ${moment(delivery.next_attempt_at)}.`,
      ),
    ),
  );
  return entries.length > 0 && section("Delivery", entries);
}

function validation(found) {
  if (!found) return null;
  const { status, detail, shift_mm: shift, diaphragm_mm: diaphragm } = found;
  return section(
    "Validation",
    facts([
      ["Exam", [el("a", { href: "#/calibrations" }, words(status)), status === "not_scored" && [". ", explained(detail ?? "")]]],
      ["CT against PET", shift && `${Math.round(Math.hypot(...shift))} mm apart`],
      ["At the diaphragm", diaphragm != null && `${Math.round(Math.abs(diaphragm))} mm apart`],
    ]),
  );
}

function record(job) {
  const outputs = Object.entries(job.outputs).map(([name, { files, unit }]) => [
    OUTPUT_NAMES[name],
    name === "qc" ? "1 image" : `${name === "mu" ? count(files, "file") : `${files} slices`}, ${unit === "proportional" ? "proportional units" : unit}`,
  ]);
  return section(
    "Record",
    facts([
      ["Model", [el("a", { href: `#/models/${job.model}` }, job.model), ` (${job.model_sha256.slice(0, 12)})`]],
      ...outputs,
      ["Computed in", job.timings.total && `${number(job.timings.total)} s`],
      ["Sent", `${moment(job.created_at)}, from ${job.sender}, by ${WAYS[job.via]}`],
      ["Study UID", job.study_uid],
      ["Series UID", job.series_uid],
    ]),
  );
}
