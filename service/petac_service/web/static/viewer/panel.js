// One image in up to three planes, drawn by NiiVue.

import "../vendor/niivue/niivue.umd.js";
import { el } from "../dom.js";

const { DRAG_MODE, Niivue, NVImage, SHOW_RENDER, SLICE_TYPE } = globalThis.niivue;

export const PLANES = {
  all: SLICE_TYPE.MULTIPLANAR,
  axial: SLICE_TYPE.AXIAL,
  coronal: SLICE_TYPE.CORONAL,
  sagittal: SLICE_TYPE.SAGITTAL,
};

const OPTIONS = {
  isRadiologicalConvention: true,
  sagittalNoseLeft: true,
  multiplanarShowRender: SHOW_RENDER.NEVER,
  multiplanarPadPixels: 4,
  crosshairColor: [0.3, 0.85, 1, 0.6],
  crosshairWidthUnit: "mm",
  crosshairGap: 12,
  fontColor: [0.75, 0.75, 0.75, 1],
  fontSizeScaling: 0,
  dragMode: DRAG_MODE.none, // a window changed by dragging would no longer be the one that the scale states
  dragAndDropEnabled: false,
  scrollRequiresFocus: true,
  loadingText: "",
  logLevel: "error",
};
const DIFFERENCE = {
  R: [90, 30, 0, 200, 255],
  G: [200, 90, 0, 60, 200],
  B: [255, 200, 0, 30, 90],
  A: [255, 255, 255, 255, 255],
  I: [0, 64, 128, 192, 255],
};

// A browser allows a page few WebGL contexts and each is slow to set up, so panels are made once and used again.
const pool = [];

export const panelAt = (index) => (pool[index] ??= newPanel());

export const readImage = (buffer) => NVImage.loadFromUrl({ url: "layer.nii", name: "layer.nii", buffer });

async function newPanel() {
  const canvas = el("canvas", { role: "img" });
  if (!canvas.getContext("webgl2", { antialias: false })) throw new Error("This browser has WebGL 2 switched off.");
  const frame = el("div", { class: "frame" }, canvas);
  // NiiVue's own keys would switch one panel to another view, and its double click would reset one window.
  for (const type of ["keyup", "keydown", "dblclick"]) {
    canvas.addEventListener(type, (event) => (event.stopImmediatePropagation(), panel.onkey?.(event)));
  }
  const nv = new Niivue(OPTIONS);
  await nv.attachToCanvas(canvas, false);
  nv.addColormap("difference", DIFFERENCE);
  const panel = { nv, canvas, frame };
  return panel;
}

/** `layers` are { image, colours, low, high, opacity }, from the bottom up. */
export function paint({ nv }, layers) {
  // Panels share an image's voxels, but each has its own way of showing them. The colormap setter would scan them all.
  nv.volumes = layers.map(({ image, colours, low, high, opacity }) =>
    Object.assign(Object.create(image), { _colormap: colours, cal_min: low, cal_max: high, opacity }),
  );
  [nv.back, ...nv.overlays] = nv.volumes;
  nv.updateGLVolume();
}

/** Panels outlive a page, and must not keep a patient's images. */
export async function clearFrom(first) {
  for (const { value: panel } of await Promise.allSettled(pool.slice(first))) {
    if (!panel) continue;
    panel.onkey = panel.nv.onLocationChange = () => {};
    paint(panel, []);
  }
}

export function aim({ nv }, voxel, plane) {
  nv.scene.crosshairPos = nv.vox2frac(voxel);
  if (nv.opts.sliceType !== plane) nv.setSliceType(plane);
  // NiiVue takes the width in mm, and a line thinner than a pixel comes and goes.
  const [{ fovMM, leftTopWidthHeight }] = nv.screenSlices;
  nv.setCrosshairWidth(1.1 * devicePixelRatio * Math.abs(fovMM[0] / leftTopWidthHeight[2]));
}

/** The colour scale as a CSS gradient. */
export function gradient({ nv }, colours) {
  const table = nv.colormap(colours);
  const stops = Array.from({ length: 18 }, (_, step) => `rgb(${table.slice(60 * step, 60 * step + 3).join(" ")})`);
  return `linear-gradient(to right, ${stops.join(", ")})`;
}
