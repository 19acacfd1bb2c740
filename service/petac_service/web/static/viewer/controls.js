// The controls that move the view, and that choose its planes and its frame.

import { button, el, field, fill, select } from "../dom.js";
import { ZOOM_STEP } from "./gestures.js";
import { AXES, coordinates, voxelAt } from "./layer.js";
import { projectionPlane, SLICES } from "./planes.js";

const PLANES = { all: "All three", axial: "Axial", coronal: "Coronal", sagittal: "Sagittal", mip: "MIP" };
const AXIS_NAMES = ["Feet to head", "Front to back", "Right to left"];
const SPHERE_MM = [1, 100];

export function viewControls(view, goToHottest) {
  const planes = select(PLANES, view.changed);
  const angle = el("input", { type: "range", max: 345, step: 15, value: 0, oninput: view.changed });
  const angleField = field("Turn the MIP", angle);
  const crosshair = el("input", { type: "checkbox", checked: true });
  crosshair.onchange = () => ((view.crosshair = crosshair.checked), view.changed());
  const sphere = el("input", {
    type: "number",
    min: SPHERE_MM[0],
    max: SPHERE_MM[1],
    step: "any",
    value: view.sphere_mm,
  });
  sphere.onchange = () => {
    const wanted = sphere.valueAsNumber || view.sphere_mm;
    sphere.value = view.sphere_mm = Math.min(Math.max(wanted, SPHERE_MM[0]), SPHERE_MM[1]);
    view.changed();
  };
  const voxel = () => voxelAt(view.layer, view.cursor);
  const sliders = AXES.map((axis) =>
    el("input", {
      type: "range",
      oninput: ({ target }) => view.step(AXES.map((one) => (one === axis ? target.value - voxel()[axis] : 0))),
    }),
  );
  const hottest = button("Go to the hottest voxel", goToHottest);
  const position = el("span", { class: "position" });
  const zoom = el(
    "div",
    { class: "tabs" },
    button("−", () => view.zoomBy(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
    button("+", () => view.zoomBy(ZOOM_STEP), { "aria-label": "Zoom in" }),
    button("Fit", () => view.fit()),
  );

  return {
    above: [
      field("Planes", planes),
      zoom,
      el("label", { class: "check" }, crosshair, "Crosshair"),
      field("Sphere, mm", sphere),
      angleField,
    ],
    below: [sliders.map((slider, axis) => field(AXIS_NAMES[axis], slider)), hottest, position],
    choice: () => planes.value,
    planesOf(projected) {
      if (projected || planes.value === "mip") return [projectionPlane(Number(angle.value))];
      return planes.value === "all" ? Object.values(SLICES) : [SLICES[planes.value]];
    },
    toggleCrosshair: () => crosshair.click(),
    /** Follow the view, and offer only what suits the images that are shown. */
    follow({ hasPet, petLoaded, hasProjection }) {
      hottest.disabled = !petLoaded;
      planes.querySelector('[value="mip"]').disabled = !hasPet;
      if (!hasPet && planes.value === "mip") planes.value = "all";
      angleField.hidden = !hasProjection && planes.value !== "mip";
      sliders.forEach((slider, axis) => {
        [slider.min, slider.max] = view.range(axis);
        slider.value = voxel()[axis];
      });
      const [x, y, z] = coordinates(view.layer, view.cursor);
      fill(position, `Cursor at x ${x}, y ${y}, z ${z} mm`);
    },
  };
}

/** A slider over the frames of a dynamic or gated scan. `chosen` gets the frame's index, or null for the last. */
export function frameControl({ time_frames, gated }, chosen) {
  const slider = el("input", { type: "range", min: 1, max: time_frames, value: time_frames });
  const control = field("", slider);
  const name = () => fill(control.firstChild, `${gated ? "Gate" : "Frame"} ${slider.value} of ${time_frames}`);
  slider.onchange = () => (name(), chosen(slider.value < time_frames ? slider.value - 1 : null));
  name();
  return control;
}
