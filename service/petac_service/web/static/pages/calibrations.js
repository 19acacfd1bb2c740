// Each scanner, protocol and tracer: how far its validation has come, and the administrator's decisions.

import { json, poll, request } from "../api.js";
import { badge, button, el, facts, fill, notice, table } from "../dom.js";
import { count, number } from "../format.js";
import { jobName } from "../jobs/parts.js";
import { complaint, explained } from "../messages.js";

const STATES = {
  collecting: ["busy", "Collecting exams"],
  ready: ["warn", "Ready to accept"],
  accepted: ["good", "Accepted"],
  drifted: ["bad", "Drifted"],
  withdrawn: ["warn", "Withdrawn"],
};
const DRIFT =
  "The scanner's own corrected PET has left the accepted limits, so results are held. Three exams within them " +
  "restore the calibration. If the change lasts, accept a new one from the exams since.";
const EXAM_COLUMNS = ["Newest first", "Trunk", "Mean uptake", "CT shift", "Left out because"];
const NONE = "No exam has been scored yet. Have `validate = true` added to a routing rule, and send whole studies.";

export async function calibrationsPage(root, _, signal) {
  const { role } = await json("/v1/session", { signal });
  const [trouble, refusal, list] = [el("div"), el("div"), el("div", { class: "page" })];
  const opened = new Set();
  let shown = "";

  async function refresh() {
    const { calibrations } = await json("/v1/calibrations", { signal });
    fill(trouble);
    if (shown === (shown = JSON.stringify(calibrations))) return;
    const cards = calibrations.map((entry) => card(entry, role === "administrator" && decisions(entry, act), opened));
    fill(list, cards.length ? cards : notice("", explained(NONE)));
  }

  function act(method, path, question) {
    if (!confirm(question)) return;
    fill(refusal);
    request(`/v1/calibrations/${path}`, { method })
      .then(refresh)
      .catch((error) => fill(refusal, complaint(error)).scrollIntoView({ block: "nearest" }));
  }

  await refresh();
  fill(root, el("h1", {}, "Calibrations"), trouble, refusal, list);
  const complain = (error) => fill(trouble, complaint(error));
  poll(() => refresh().then(() => 5000), complain, signal);
}

const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
const span = (limits) => limits && `${signed(limits[0])} to ${signed(limits[1])}\u00a0%`;
const jobLink = (id) => (id ? el("a", { href: `#/jobs/${id}` }, jobName({ id })) : "Deleted job");

function card(entry, buttons, opened) {
  const { scanner, accepted, measured, status } = entry;
  const title = `${scanner.manufacturer} ${scanner.model} ${scanner.serial}, ${entry.tracer ?? "any tracer"} `;
  const setup = `Software ${scanner.software || "not stated"} · ${scanner.protocol} · ${scanner.units}`;
  const part = (heading, found) => el("div", { class: "stack" }, el("h3", {}, heading), figures(found));
  return el(
    "section",
    { class: "card" },
    el("h2", {}, title, badge(...STATES[status])),
    el("p", { class: "muted" }, `${setup} · model ${entry.model_sha256.slice(0, 12)}`),
    status === "drifted" && notice("bad", DRIFT),
    el(
      "div",
      { class: "columns" },
      accepted && part(`Accepted on ${accepted.measured_on}`, accepted),
      (!accepted || measured.exams > 0) && part(status === "drifted" ? "Since the drift" : "Measured so far", measured),
    ),
    status !== "accepted" && entry.missing.map(({ detail }) => notice("warn", explained(detail))),
    entry.held > 0 && el("p", {}, `${count(entry.held, "result")} held.`),
    buttons,
    exams(entry, opened),
  );
}

function figures(found) {
  const { scale, patients, diameters_mm: sizes, worst_hot_spot_percent: worst } = found;
  const spots = worst != null ? ` (${found.hot_spots}, the worst ${signed(worst)}\u00a0%)` : "";
  return facts([
    patients == null ? ["Exams", found.exams] : ["Patients", `${patients}; ${found.patients_needed} are needed`],
    ["Scale", found.exams > 0 && (scale ? `${number(scale)} Bq/mL for one unit` : "None is needed")],
    ["Mean uptake", found.limits_percent && `${span(found.limits_percent)} for 95\u00a0% of patients`],
    ["Hot spots", found.hot_spot_limits_percent && span(found.hot_spot_limits_percent) + spots],
    ["Trunk diameters", sizes && `${Math.round(sizes[0] / 10)} to ${Math.round(sizes[1] / 10)} cm`],
    ["Patient table", found.table_cm2 ? `From the CTs, like ${Math.round(found.table_cm2)} cm² of water` : "The usual one"],
    ["Carried over", found.bridged_from && "From another software version or time per bed"],
  ]);
}

function decisions({ id, accepted, missing, releasable, exams }, act) {
  const decision = (text, method, path, question, kind) =>
    button(text, () => act(method, `${id}/${path}`, question), { "data-key": `${id} ${path}`, class: kind });
  const accepting = "Accept these limits? Results then go to clinical archives.";
  const releasing = "Compute the held results with this calibration, and send them to their archives?";
  return el(
    "div",
    { class: "actions" },
    !missing.length && decision(accepted ? "Accept anew" : "Accept", "POST", "accept", accepting, !accepted && "primary"),
    releasable > 0 && decision(`Release ${count(releasable, "held result")}`, "POST", "release", releasing, "primary"),
    accepted && decision("Withdraw", "POST", "withdraw", "Withdraw this calibration? Results are then held."),
    exams.length > 0 && decision("Start afresh", "DELETE", "exams", "Forget the scores of these exams for good?"),
  );
}

function exams({ id, exams, unscored }, opened) {
  const rows = [
    ...exams.map(({ job_id, diameter_mm, error_percent, alignment, left_out }) => [
      jobLink(job_id),
      `${(diameter_mm / 10).toFixed(1)} cm`,
      error_percent != null && `${signed(error_percent)}\u00a0%`,
      alignment && `${Math.round(Math.hypot(...alignment.shift_mm))} mm`,
      left_out && explained(left_out),
    ]),
    ...unscored.map(({ job_id, detail }) => [jobLink(job_id), "", "", "", detail && explained(detail)]),
  ];
  const filled = (cells) => cells.filter((_, column) => rows.some((row) => row[column]));
  const leftOut = rows.filter((row) => row[4]).length;
  const ontoggle = (event) => (event.target.open ? opened.add(id) : opened.delete(id));
  return (
    rows.length > 0 &&
    el(
      "details",
      { open: opened.has(id), ontoggle },
      el("summary", { "data-key": `${id} exams list` }, count(rows.length, "exam"), leftOut > 0 && `, ${leftOut} left out`),
      el("div", { class: "exams" }, table(filled(EXAM_COLUMNS), rows.map(filled))),
    )
  );
}
