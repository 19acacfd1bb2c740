// The one cursor that all panels share. It is always at a voxel's centre, in NiiVue's order: right, front, head.

import { button, el, field } from "../dom.js";
import { number } from "../format.js";

const AXES = ["Left to right", "Back to front", "Feet to head"];
const KEYS = {
  ArrowLeft: [0, 1],
  ArrowRight: [0, -1],
  ArrowUp: [1, 1],
  ArrowDown: [1, -1],
  PageUp: [2, 1],
  PageDown: [2, -1],
};

/** NIfTI's coordinates and DICOM's differ in the sign of x and y. */
const flipped = ([x, y, z]) => [-x, -y, z];

export function cursor(image, hottest_mm, moved) {
  const sliders = AXES.map((_, axis) =>
    el("input", { type: "range", max: image.dimsRAS[axis + 1] - 1, oninput: moved }),
  );
  const voxel = () => sliders.map((slider) => Number(slider.value));
  const place = (wanted) => sliders.forEach((slider, axis) => (slider.value = wanted[axis]));
  const mm = () => [...image.vox2mm(voxel(), image.matRAS)];
  const moveTo = (wanted) => (place(wanted), moved());
  place(sliders.map((slider) => Math.floor(slider.max / 2)));
  return {
    voxel,
    controls: [
      sliders.map((slider, axis) => field(AXES[axis], slider)),
      button("Go to the hottest voxel", () => moveTo(image.mm2vox(flipped(hottest_mm)))),
    ],
    valueIn: (other) => other.getValue(...voxel()),
    position: () =>
      `Cursor at ${flipped(mm())
        .map((value, axis) => `${"xyz"[axis]} ${number(Math.round(value) + 0)}`)
        .join(", ")} mm`,
    moveTo,
    onkey(event) {
      if (event.type !== "keydown" || !Object.hasOwn(KEYS, event.key)) return;
      event.preventDefault();
      const [axis, step] = KEYS[event.key];
      sliders[axis].stepUp(step);
      moved();
    },
  };
}
