// What became of each series and each unread file of a drop.

import { badge, el, notice } from "../dom.js";
import { count } from "../format.js";
import { explained } from "../messages.js";
import { exam, jobName, patientName } from "./parts.js";

const MOST_FILES = 20;

export function dropOutcome({ series, unread, references, compared, refusal }) {
  const exams = Map.groupBy(series, (one) => JSON.stringify([one.study_uid, one.patient_id]));
  const report = { class: "button primary", href: `#/report/${compared.join(",")}` };
  return [
    refusal && notice("bad", explained(refusal)),
    unread.length > 0 && [
      notice("bad", `${count(unread.length, "file")} could not be read, so scans may be missing below.`),
      el("ul", { class: "series" }, unread.slice(0, MOST_FILES).map(unreadRow)),
      unread.length > MOST_FILES && el("p", {}, `And ${unread.length - MOST_FILES} more.`),
    ],
    [...exams.values()].map((members) =>
      el(
        "section",
        {},
        el("div", { class: "whose" }, el("h3", {}, patientName(members[0])), " ", exam(members[0])),
        el(
          "ul",
          { class: "series" },
          members.map((one) => row(one.label, ...verdict(one, references[one.series_uid]))),
        ),
      ),
    ),
    compared.length > 0 && el("a", report, `Validation report of ${count(compared.length, "scan")}`),
  ];
}

const row = (name, mark, ...text) => el("li", {}, el("span", {}, name), mark, el("span", {}, text));

const unreadRow = ({ file, detail }) => row(file, badge("bad", "Not read"), explained(detail));

const link = (id) => el("a", { href: `#/jobs/${id}` }, jobName({ id }));

/** Returns the mark and the text of a series. `keptFor` is the id of the job that it is a reference of. */
function verdict({ job_id: id, earlier, code, detail, damaged }, keptFor) {
  if (id && earlier) {
    const mark = badge("good", earlier === "succeeded" ? "Already done" : "Already sent");
    return [mark, link(id), " has these very files."];
  }
  if (id) return [badge("good", "Accepted"), link(id)];
  if (keptFor) return [badge("busy", "Reference"), "Kept to compare ", link(keptFor), " with."];
  if (code === "passed_over") return [badge("", "Not used"), explained(detail)];
  const more = damaged.length > MOST_FILES ? ` and ${damaged.length - MOST_FILES} more` : "";
  const files = damaged.length > 0 && el("div", {}, `Damaged: ${damaged.slice(0, MOST_FILES).join(", ")}${more}`);
  return [badge("bad", "Refused"), files, explained(detail)];
}
