// Sending files, and saying what became of each series.

import { upload } from "../api.js";
import { badge, button, el, field, fill, notice, select } from "../dom.js";
import { count } from "../format.js";
import { droppedFiles } from "./dropped.js";
import { JOBS_CHANGED } from "./list.js";

export function uploader({ models, default: usual }) {
  const outcome = el("div", { class: "outcome", "aria-live": "polite" });
  const model = select(Object.fromEntries(models.map(({ name }) => [name, name])));
  model.value = usual;
  const override = el("input", { type: "checkbox" });
  const zone = el("fieldset", { class: "drop", "aria-label": "Send scans" });

  async function send(finding) {
    zone.disabled = true;
    const stop = new AbortController();
    const [bar, step] = [
      el("progress", { "aria-label": "Upload" }),
      el("span", { "aria-live": "off" }, "Reading the folder…"),
    ];
    fill(
      outcome,
      el(
        "div",
        { class: "sending" },
        step,
        bar,
        button("Stop", () => stop.abort()),
      ),
    );
    const warn = (event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    try {
      const files = await finding;
      stop.signal.throwIfAborted();
      const report = (sent, total) => {
        Object.assign(bar, { max: total, value: sent });
        const sending = `Sending ${count(files.length, "file")}: ${(sent / 1e6).toFixed(1)} of ${(total / 1e6).toFixed(1)} MB`;
        fill(step, sent < total ? sending : "Looking for the scans…");
      };
      fill(
        outcome,
        batchOutcome(
          await upload(
            "/v1/batches",
            form(files, { model: model.value, override: override.checked }),
            report,
            stop.signal,
          ),
        ),
      );
    } catch (error) {
      fill(outcome, stop.signal.aborted ? notice("", "The upload was stopped.") : notice("bad", error.message));
    }
    removeEventListener("beforeunload", warn);
    zone.disabled = false;
    dispatchEvent(new Event(JOBS_CHANGED));
  }

  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    zone.classList.remove("over");
    if (!zone.disabled) send(droppedFiles(event.dataTransfer));
  };
  fill(
    zone,
    el("strong", {}, "Drop a folder, DICOM files or a zip here"),
    el(
      "p",
      { class: "muted" },
      "petac finds the uncorrected (NAC) PET in each exam. Where the exam also holds the CT-corrected PET, it compares the two.",
    ),
    el(
      "div",
      { class: "actions" },
      chooser("Choose a folder", { webkitdirectory: true }, send),
      chooser("Choose files", { multiple: true }, send),
      models.length > 1 && field("Model", model),
    ),
    el("label", { class: "tick muted" }, override, "Override the card: also run scans that the model is not for"),
  );
  return el("section", { class: "card" }, zone, outcome);
}

function chooser(text, properties, send) {
  const input = el("input", { type: "file", hidden: true, ...properties });
  input.onchange = () => {
    send([...input.files]);
    input.value = ""; // so that the same files can be chosen again
  };
  return [button(text, () => input.click()), input];
}

function form(files, options) {
  if (!files.length) throw new Error("There are no files in that. Drop a folder of DICOM files, or a zip.");
  const data = new FormData();
  for (const [name, value] of Object.entries(options)) data.append(name, value);
  for (const file of files) data.append("files", file, "file"); // its own name may be the patient's
  return data;
}

function batchOutcome({ series, references, compared, refusal }) {
  const exams = [...Map.groupBy(series, (one) => one.study_uid).values()];
  // Where the refusal is about one series, it stands beside that series.
  const about = refusal && series.find((one) => one.detail === refusal || refusal.startsWith(one.label));
  const row = (one) => {
    const [mark, text] = verdict(one === about ? { code: "refused", detail: refusal } : one, references);
    return el(
      "li",
      {},
      one.job_id ? el("a", { href: `#/jobs/${one.job_id}` }, one.label) : el("span", {}, one.label),
      mark,
      el("span", {}, text),
    );
  };
  return [
    refusal && notice("bad", about ? "Nothing here could be corrected." : refusal),
    exams.map((exam, index) => [
      exams.length > 1 && el("h3", {}, `Exam ${index + 1}`),
      el("ul", { class: "series" }, exam.map(row)),
    ]),
    compared.length > 0 &&
      el(
        "a",
        { class: "button primary", href: `#/report/${compared.join(",")}` },
        `Validation report of ${count(compared.length, "scan")}`,
      ),
  ];
}

function verdict({ series_uid, job_id, code, detail }, references) {
  if (job_id) return [badge("good", "Accepted"), `Job ${job_id.slice(0, 8)}`];
  if (references.includes(series_uid)) return [badge("busy", "Reference"), "Kept to compare the result with."];
  if (code === "passed_over") return [badge("", "Not used"), detail];
  return [badge("bad", "Refused"), detail];
}
