// The gateway's sentences as a physicist reads them: cause and remedy first, then the DICOM evidence.

import { el, notice } from "./dom.js";
import { checkName } from "./format.js";

const ELEMENTS = {
  FrameOfReferenceUID: "frame of reference",
  ImageOrientationPatient: "slice orientation",
  ImagePositionPatient: "slice position",
  NumberOfSlices: "its header",
  SeriesInstanceUID: "series identifier",
  TransferSyntaxUID: "compression",
};
// Text in double quotes comes from a header, such as a series' description, so each pattern passes over it.
const QUOTED = '"[^"]*"';
const ELEMENT = new RegExp(String.raw`${QUOTED}|\b([A-Z]\w+) \([\dA-F]{4},[\dA-F]{4}\)`, "g");
const CHECK = new RegExp(String.raw`${QUOTED}| \(([a-z]\w+) (is \S+, and must be [^)]+)\)`, "g");
const HEADER = new RegExp(`${QUOTED}| (Its header shows that: .*)`, "g");
const COMMAND = new RegExp(`${QUOTED}|\`([^\`]+)\`|(--[a-z][a-z-]+)`, "g");

/** Returns the nodes that show a message. */
export function explained(message) {
  const [evidence, elements] = [[], new Set()];
  const text = message
    .replace(CHECK, (all, name, limit) => (name ? (evidence.push(`${checkName(name)} ${limit}.`), "") : all))
    .replace(HEADER, (all, reasons) => (reasons ? (evidence.push(reasons), "") : all))
    .replace(ELEMENT, (all, keyword) => (keyword ? (elements.add(all), ELEMENTS[keyword] ?? spaced(keyword)) : all));
  if (elements.size) evidence.push(`In DICOM: ${[...elements].join(", ")}.`);
  return [withCode(text), evidence.length > 0 && el("span", { class: "evidence muted" }, ` ${evidence.join(" ")}`)];
}

/** Returns the notice of a request that has failed. */
export const complaint = (error) => notice("bad", explained(error.message));

/** Returns the notice that stands while a request is being repeated. */
export const waiting = (error) => notice("warn", `${error.message} The page keeps trying.`);

const spaced = (keyword) =>
  keyword.replace(/(?<=[a-z])(?=[A-Z])/g, " ").replace(/\b[A-Z](?=[a-z])/g, (letter) => letter.toLowerCase());

function withCode(text) {
  const nodes = [];
  let end = 0;
  for (const { 0: all, 1: command, 2: option, index } of text.matchAll(COMMAND)) {
    if (!(command ?? option)) continue;
    nodes.push(text.slice(end, index), el("code", {}, command ?? option));
    end = index + all.length;
  }
  return [nodes, text.slice(end)];
}
