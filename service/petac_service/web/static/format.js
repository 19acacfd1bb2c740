// Numbers, times and names as the page writes them.

/** Three significant digits, but never fewer than the whole number has. No grouping, which reads as a decimal point. */
export function number(value) {
  const text = Math.abs(value) >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3)));
  return text.replace(/^-/, "−");
}

export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

export const moment = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const day = (iso) => new Date(iso).toLocaleDateString(undefined, { dateStyle: "medium" });

export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

const CHECK_NAMES = {
  body_area_cm2: "Body area in cm²",
  body_contrast: "Contrast of the body",
  corrected_already: "Share that looks corrected already",
  cut_edge: "Activity at the image's edge",
  dark_skin: "Share of the skin that is dark",
  expected_error_hu: "Expected CT error in HU",
  expected_uptake_error: "Expected uptake error",
  lung_litres: "Lung volume in litres",
  mass_to_weight: "Mass in view over weight",
  overcorrected_cm2: "Overcorrected area in cm²",
  silent_tissue: "Share of tissue without activity",
  slice_disorder: "Disorder of the slices",
  sudden_change: "Largest step between slices",
  tissue_density: "Tissue density over water's",
  trunk_to_weight: "Mass of the trunk over weight",
};

export const checkName = (name) => CHECK_NAMES[name] ?? words(name);

export function limits(low, high) {
  if (low == null) return high == null ? "any" : `at most ${number(high)}`;
  return high == null ? `at least ${number(low)}` : `${number(low)} to ${number(high)}`;
}

export const OUTPUT_NAMES = { sct: "Synthetic CT", ac: "Corrected PET", mu: "Attenuation map", qc: "Picture of the checks" };
