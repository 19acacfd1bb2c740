// The hot spots of a comparison with the scanner's corrected PET.

import { el, table } from "../dom.js";
import { coordinates, fromPatient, signed, valueText } from "./layer.js";

/** `ours` and `reference` are the two layers, and `go` is called with the point of the hot spot that is chosen. */
export function hotSpotList({ hot_spots }, ours, reference, go) {
  const points = hot_spots.map((spot) => fromPatient(reference, spot.position_mm));
  const rows = hot_spots.map((spot, index) => [
    el("button", { type: "button", class: "small" }, coordinates(reference, points[index]).join(", ")),
    valueText(reference, spot.ours),
    valueText(reference, spot.reference),
    `${signed((100 * (spot.ours / spot.reference - 1)).toFixed(1))} %`,
  ]);
  const list = table(["x, y, z, mm", `petac, ${ours.unit}`, `Scanner, ${reference.unit}`, "Difference"], rows);
  const lines = [...list.tBodies[0].rows];
  // The whole row takes a click. Its button is for the keyboard.
  lines.forEach((line, index) => {
    line.onclick = () => {
      for (const other of lines) other.ariaCurrent = other === line ? "true" : null;
      go(points[index]);
    };
  });
  const explanation = rows.length
    ? "The highest value in each, worst first. They are found in the scanner's PET, and may be normal uptake."
    : "The scanner's PET has no peak that stands clear of its surroundings.";
  return el(
    "section",
    { class: "hot-spots", "aria-label": "Hot spots" },
    el("h2", {}, "Hot spots"),
    el("p", { class: "muted" }, explanation),
    rows.length > 0 && el("div", { class: "rows" }, list),
  );
}
