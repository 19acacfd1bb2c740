// Sending files.

import { upload } from "../api.js";
import { button, el, field, fill, focusIn, notice, select } from "../dom.js";
import { count } from "../format.js";
import { complaint } from "../messages.js";
import { droppedFiles } from "./dropped.js";
import { JOBS_CHANGED } from "./list.js";
import { dropOutcome } from "./outcome.js";

const OVERRIDE =
  "Runs the next upload even if the model's card is for other tracers, ages or scanners. " +
  "Its results are marked, and go to no clinical archive.";
const STOPPED = "The upload was stopped. Nothing of it is kept, unless all had just arrived: then it shows under Jobs.";

export function uploader({ models, default: usual }) {
  const outcome = el("div", { class: "outcome", "aria-live": "polite" });
  const model = select(Object.fromEntries(models.map(({ name }) => [name, name])));
  model.value = usual;
  const override = el("input", { type: "checkbox", "aria-describedby": "override" });
  const zone = el("fieldset", { class: "drop", "aria-label": "Send scans" });

  async function send(finding) {
    const stop = new AbortController();
    const bar = el("progress", { "aria-label": "Upload" });
    const step = el("span", { "aria-live": "off" }, "Reading the folder…");
    const stopping = button("Stop", () => stop.abort(), { "data-key": "Stop" });
    const sending = el("div", { class: "sending" });
    const hadFocus = zone.contains(document.activeElement);
    zone.disabled = true;
    fill(outcome, fill(sending, step, bar, stopping));
    if (hadFocus) focusIn(outcome);
    const warn = (event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    try {
      const files = await finding;
      stop.signal.throwIfAborted();
      const report = (sent, total) => {
        Object.assign(bar, { max: total, value: sent });
        fill(step, `Sending ${count(files.length, "file")}: ${megabytes(sent)} of ${megabytes(total)} MB`);
        if (sent < total) return;
        // petac now has every file, and would go on if the request were broken off.
        if (document.activeElement === stopping) focusIn(outcome);
        fill(sending, "All has arrived. Looking for the scans…", el("progress", { "aria-label": "Upload" }));
      };
      const options = { model: model.value, override: override.checked };
      fill(outcome, dropOutcome(await upload("/v1/batches", form(files, options), report, stop.signal)));
      override.checked = false;
    } catch (error) {
      fill(outcome, stop.signal.aborted ? notice("", STOPPED) : complaint(error));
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
    el("label", { class: "tick" }, override, "Override the card"),
    el("p", { class: "muted", id: "override" }, OVERRIDE),
  );
  return el("section", { class: "card" }, zone, outcome);
}

const megabytes = (bytes) => (bytes / 1e6).toFixed(1);

function chooser(text, properties, send) {
  const input = el("input", { type: "file", hidden: true, ...properties });
  input.onchange = () => {
    send([...input.files].map((file) => [file, file.webkitRelativePath || file.name]));
    input.value = ""; // so that the same files can be chosen again
  };
  return [button(text, () => input.click()), input];
}

function form(files, options) {
  if (!files.length) throw new Error("There are no files in that. Drop a folder of DICOM files, or a zip.");
  const data = new FormData();
  for (const [name, value] of Object.entries(options)) data.append(name, value);
  for (const [file, path] of files) data.append("files", file, path);
  return data;
}
