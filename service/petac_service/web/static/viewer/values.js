// A voxel's value in its true unit. Only a corrected, calibrated activity is ever called SUV.

import { number } from "../format.js";

/** What to multiply a layer's values by for its scale, and the unit that gives. */
export function scaleUnit({ unit, suv_factor }, name) {
  if (suv_factor) return [suv_factor, "SUV"];
  if (name === "nac" && unit === "SUVbw") return [1, "g/mL"];
  return [1, { SUVbw: "SUV", proportional: "proportional units" }[unit] ?? unit];
}

export function reading(layer, name, value) {
  const [factor, unit] = scaleUnit(layer, name);
  const sign = name.startsWith("difference") && value > 0 ? "+" : "";
  const text =
    unit === "HU" ? number(Math.round(value) + 0) : unit === "SUV" ? (value * factor).toFixed(2) : number(value);
  const main = `${sign}${text.replace("-", "−")} ${unit}`;
  return layer.suv_factor ? `${main} (${sign}${number(Math.round(value) + 0)} Bq/mL)` : main;
}
