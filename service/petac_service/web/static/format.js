// Numbers, times and names as the page writes them.

/** Three significant digits, but never fewer than the whole number has. No grouping, which reads as a decimal point. */
export function number(value) {
  const text = Math.abs(value) >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3)));
  return text.replace(/^-/, "−");
}

export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

export const moment = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const words = (name) =>
  name.charAt(0).toUpperCase() + name.slice(1).replace(/_hu$/, ", HU").replace(/_cm2$/, ", cm²").replaceAll("_", " ");

export function limits(low, high) {
  if (low == null) return high == null ? "any" : `at most ${number(high)}`;
  return high == null ? `at least ${number(low)}` : `${number(low)} to ${number(high)}`;
}

export const OUTPUT_NAMES = { sct: "Synthetic CT", ac: "Corrected PET", mu: "Attenuation map", qc: "Picture of the checks" };
