// The controls for windowing, and the colours and the window that follow from them for each layer.

import { el, field, select } from "../dom.js";

const CT_WINDOWS = {
  "Air to bone": [-150, 1700],
  "Soft tissue": [40, 400],
  Lung: [-600, 1500],
  Bone: [400, 1800],
};
const TOP_SUV = 5;
const TOP_IN_LEVELS = { nac: 4, pet: 7 }; // where there is no SUV
const DIFFERENCE_SHARE = 0.25; // of the window of the images that are compared

/** Colours that run evenly through `stops`, as 256 pixels and as CSS. `empty` is the stop for no signal. */
function colourScale(stops, empty = 0) {
  const bytes = new Uint8ClampedArray(4 * 256).fill(255);
  for (let index = 0; index < 256; index++) {
    const place = (index / 255) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(place)], stops[Math.ceil(place)]];
    from.forEach((value, channel) => (bytes[4 * index + channel] = value + (to[channel] - value) * (place % 1)));
  }
  const css = stops.map((stop) => `rgb(${stop.join(" ")})`);
  return {
    table: new Uint32Array(bytes.buffer),
    background: css[empty],
    gradient: `linear-gradient(to right, ${css})`,
  };
}

const [BLACK, WHITE] = [
  [0, 0, 0],
  [255, 255, 255],
];
const COLOURS = {
  "Inverted grey": colourScale([WHITE, BLACK]),
  Grey: colourScale([BLACK, WHITE]),
  "Hot iron": colourScale([BLACK, [230, 0, 0], [255, 210, 0], WHITE]),
};
const DIFFERENCE = colourScale([[90, 200, 255], [30, 90, 200], BLACK, [200, 60, 30], [255, 200, 90]], 2);

const choice = (object, changed) =>
  select(Object.fromEntries(Object.keys(object).map((name) => [name, name])), changed);
const rounded = (value) => Number(value.toPrecision(2));

/** The top of a PET's window, as a number and as a slider in powers of two, since uptake spans orders of magnitude. */
function topControl(label, first, changed) {
  let top = first;
  const typed = el("input", { type: "number", min: 0, step: "any", value: first });
  const slider = el("input", {
    type: "range",
    min: -3,
    max: 5,
    step: 0.25,
    value: 0,
    "aria-label": `${label}, slider`,
  });
  slider.oninput = () => ((typed.value = top = rounded(first * 2 ** slider.value)), changed());
  typed.onchange = () => {
    typed.value = top = typed.valueAsNumber > 0 ? typed.valueAsNumber : top;
    slider.value = Math.log2(top / first);
    changed();
  };
  return { top: () => top, control: el("div", { class: "pair" }, field(label, typed), slider) };
}

export function windows(changed) {
  const colours = choice(COLOURS, changed);
  const blend = el("input", { type: "range", min: 0, max: 1, step: 0.05, value: 0.5, oninput: changed });
  const [level, width] = CT_WINDOWS["Air to bone"].map((value) => el("input", { type: "number", step: 10, value }));
  const preset = choice(CT_WINDOWS, () => {
    [level.value, width.value] = CT_WINDOWS[preset.value];
    changed();
  });
  level.onchange = width.onchange = () => ((preset.selectedIndex = -1), changed());
  const [colourField, blendField] = [field("PET colours", colours), field("PET in the fusion", blend)];
  const ctFields = [field("CT window", preset), field("Level, HU", level), field("Width, HU", width)];

  // All corrected PETs in one unit share a window, so that equal colours mean equal uptake.
  const tops = {};
  function topOf(layer) {
    const [kind, unit] = [layer.name === "nac" ? "nac" : "pet", layer.unit.replace("fitted ", "")];
    const first = unit === "SUV" ? TOP_SUV : rounded(layer.level * layer.factor * TOP_IN_LEVELS[kind]);
    const label = `${kind === "nac" ? "NAC" : "PET"} up to${unit === "proportional units" ? "" : `, ${unit}`}`;
    const own = unit === "proportional units" && layer.name === "ac" && !layer.scaled; // not the reference's proportion
    return (tops[[label, own]] ??= topControl(label, first, changed));
  }

  /** How a layer is drawn. One that lies `over` another is the PET of a fusion. */
  function lookOf(layer, over) {
    const isCt = layer.unit === "HU";
    const half = Math.max(Number(width.value), 1) / 2;
    const [low, high] = isCt ? [level.value - half, Number(level.value) + half] : [0, topOf(layer).top()];
    if (layer.name.startsWith("difference")) {
      const reach = DIFFERENCE_SHARE * (high - low);
      return { layer, colours: DIFFERENCE, low: -reach, high: reach, opacity: 1 };
    }
    const name = isCt ? "Grey" : over ? "Hot iron" : colours.value;
    return { layer, colours: COLOURS[name], low, high, opacity: over ? Number(blend.value) : 1 };
  }

  function controlsFor(layers) {
    const [cts, pets] = [true, false].map((isCt) => layers.filter((layer) => (layer.unit === "HU") === isCt));
    return [
      [...new Set(pets.map((layer) => topOf(layer).control))],
      pets.length > 0 && colourField,
      cts.length > 0 && ctFields,
      cts.length > 0 && pets.some((layer) => layer.name === "ac") && blendField,
    ];
  }
  return { lookOf, controlsFor };
}
