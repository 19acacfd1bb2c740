// The controls for windowing, and the window that follows from them for each layer.

import { el, field, select } from "../dom.js";

const CT_WINDOWS = {
  "Air to bone": [-150, 1700],
  "Soft tissue": [40, 400],
  Lung: [-600, 1500],
  Bone: [400, 1800],
};
const TOP_IN_LEVELS = { nac: 4, ac: 7 };
const DIFFERENCE_SHARE = 0.25; // of the window of the images that are compared

export function windows({ layers, scale }, changed) {
  // In powers of two, since uptake spans orders of magnitude.
  const slider = () => el("input", { type: "range", min: -3, max: 5, step: 0.25, value: 0, oninput: changed });
  const [nac, pet] = [slider(), slider()];
  const blend = el("input", { type: "range", min: 0, max: 1, step: 0.05, value: 0.55, oninput: changed });
  const [level, width] = CT_WINDOWS["Air to bone"].map((value) => el("input", { type: "number", step: 10, value }));
  const names = Object.fromEntries(Object.keys(CT_WINDOWS).map((name) => [name, name]));
  const preset = select(names, () => {
    [level.value, width.value] = CT_WINDOWS[preset.value];
    changed();
  });
  level.onchange = width.onchange = () => ((preset.selectedIndex = -1), changed());

  function windowOf(name) {
    const half = Math.max(Number(width.value), 1) / 2;
    if (name === "sct" || name === "reference_ct")
      return { colours: "gray", low: level.value - half, high: Number(level.value) + half };
    if (name === "difference_ct") return difference(2 * half);
    if (name === "nac")
      return { colours: "inferno", low: 0, high: layers.nac.level * TOP_IN_LEVELS.nac * 2 ** nac.value };
    // Our PET and the reference share one window, so that equal colours mean equal uptake.
    const high = layers.ac.level * TOP_IN_LEVELS.ac * 2 ** pet.value * (name === "ac" ? 1 : scale);
    return name === "difference_ac" ? difference(high) : { colours: "inferno", low: 0, high };
  }

  const controls = [
    [field("NAC window", nac), (shown) => shown.includes("nac")],
    [field("PET window", pet), (shown) => shown.includes("ac")],
    ...[field("CT window", preset), field("Level, HU", level), field("Width, HU", width)].map((control) => [
      control,
      (shown) => shown.includes("sct"),
    ]),
    [field("PET in the fusion", blend), (shown) => shown.includes("sct") && shown.includes("ac")],
  ];
  return {
    windowOf,
    opacity: () => Number(blend.value),
    controlsFor: (shown) => controls.filter(([, applies]) => applies(shown)).map(([control]) => control),
  };
}

const difference = (span) => ({ colours: "difference", low: -DIFFERENCE_SHARE * span, high: DIFFERENCE_SHARE * span });
