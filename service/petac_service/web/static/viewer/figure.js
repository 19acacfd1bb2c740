// One image with its title, its readings and its scale.

import { button, el, fill } from "../dom.js";
import { number } from "../format.js";
import { listen } from "./gestures.js";
import { inSphere, reading, valueOf, valueText, voxelAt } from "./layer.js";
import { draw } from "./panel.js";

/** `keys` maps keys to what they do, and "f" is called with this figure. */
export function figure({ title, names, projected }, view, keys) {
  const canvas = el("canvas", { role: "img", tabindex: 0, "aria-label": title });
  const [readout, sphere, legend] = [el("output"), el("p", { class: "sphere" }), el("div", { class: "legend" })];
  const enlarge = button("Full size", () => keys.f(made), { class: "small" });
  const caption = el("figcaption", {}, el("span", {}, title), enlarge);
  const root = el("figure", {}, caption, readout, sphere, el("div", { class: "frame" }, canvas), legend);
  const made = { root, canvas, names, projected, show };
  root.onkeydown = (event) => event.key === "Escape" && keys.Escape();
  let listening = false;

  /** `looks` is null until the figure's layers have arrived. */
  function show(planes, looks, enlarged) {
    enlarge.ariaPressed = enlarged;
    if (!looks) {
      canvas.width = 0;
      return (fill(readout, el("span", { class: "loading" }, "Loading…")), fill(sphere));
    }
    Object.assign(made, { planes, layers: looks.map((look) => look.layer) });
    if (!listening) listen(made, view, { ...keys, f: () => keys.f(made) });
    listening = true;
    const values = made.layers.map((layer) => valueOf(layer, voxelAt(layer, view.cursor)));
    const texts = made.layers.map((layer, index) => reading(layer, values[index], values.length === 1));
    fill(readout, texts.join(", "));
    fill(sphere, values.at(-1) !== undefined && sphereText(made.layers.at(-1), view));
    fill(legend, scale(looks.at(-1)));
    draw(canvas, planes, looks, view);
  }
  return made;
}

function sphereText(layer, view) {
  const { highest, mean, cut } = inSphere(layer, view.cursor, view.sphere_mm);
  const top = layer.name.startsWith("difference") ? "" : `max ${valueText(layer, highest)}, `;
  const unit = layer.unit === "proportional units" ? "" : ` ${layer.unit}`; // too long, and in the line above
  return `${cut ? "Cut sphere" : "Sphere"}: ${top}mean ${valueText(layer, mean)}${unit}`;
}

function scale({ layer, colours, low, high }) {
  const bar = el("div", { class: "bar" });
  bar.style.background = colours.gradient;
  return [bar, el("span", {}, number(low)), el("span", {}, `${number(high)} ${layer.unit}`)];
}
