// The flat pictures of a layer: its slices, and its maximum-intensity projection (MIP).
//
// A plane has the directions in the patient that point right and down on the screen, as a radiologist expects them.

import { AXES, dot, pointOf, valueOf, voxelAt } from "./layer.js";

const TOWARDS_FEET = [-1, 0, 0];

export const SLICES = {
  axial: { normal: 0, right: [0, 0, 1], down: [0, 1, 0], marks: ["R", "A"] },
  coronal: { normal: 1, right: [0, 0, 1], down: TOWARDS_FEET, marks: ["R", "H"] },
  sagittal: { normal: 2, right: [0, 1, 0], down: TOWARDS_FEET, marks: ["A", "H"] },
};

/** The MIP as seen from the front at 0 degrees, and from the patient's left at 90. */
export function projectionPlane(degrees) {
  const angle = (degrees * Math.PI) / 180;
  const side = ["R", "RA", "A", "LA", "L", "LP", "P", "RP"][2 * Math.floor(degrees / 90) + (degrees % 90 ? 1 : 0)];
  return { degrees, right: [0, Math.sin(angle), Math.cos(angle)], down: TOWARDS_FEET, marks: [side, "H"] };
}

export const isProjection = (plane) => "degrees" in plane;

/** The least and the greatest distance along a direction within a box. */
export const span = ({ low, high }, direction) =>
  [Math.min, Math.max].map((pick) =>
    AXES.reduce((sum, axis) => sum + pick(low[axis] * direction[axis], high[axis] * direction[axis]), 0),
  );

/** The values of the picture through a point, row by row, and the mm that it covers to the right and down. */
export function picture(layer, plane, point) {
  return isProjection(plane) ? projection(layer, plane) : slice(layer, plane, voxelAt(layer, point)[plane.normal]);
}

function slice(layer, { normal, right, down }, index) {
  const { shape, values } = layer;
  if (index < 0 || index >= shape[normal]) return null;
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [width, height] = [right, down].map((direction) => Math.abs(dot(direction, shape)));
  const [stepRight, stepDown] = [dot(right, strides), dot(down, strides)];
  const first = index * strides[normal] - Math.min(stepDown, 0) * (height - 1);
  const flat = new Float32Array(width * height);
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < width; column++) {
      flat[row * width + column] = values[first + row * stepDown + column * stepRight];
    }
  }
  return { values: flat, width, height, across: span(layer, right), along: span(layer, down) };
}

/** The column of the MIP in which each voxel of an axial slice lands. Each is a voxel wide, so none is empty. */
function rays(layer, { right }) {
  const { shape, spacing, origin } = layer;
  const step = Math.hypot(right[1] * spacing[1], right[2] * spacing[2]);
  const [from, to] = span(layer, right);
  const columns = new Uint16Array(shape[1] * shape[2]);
  const start = dot(origin, right) - from;
  for (let y = 0; y < shape[1]; y++) {
    for (let x = 0; x < shape[2]; x++) {
      columns[y * shape[2] + x] = (start + y * spacing[1] * right[1] + x * spacing[2] * right[2]) / step;
    }
  }
  return { columns, from, step, width: Math.ceil((to - from) / step - 1e-6) };
}

const latestProjections = new WeakMap(); // a projection is a pass over the whole volume

function projection(layer, plane) {
  const { shape, values } = layer;
  if (latestProjections.get(values)?.degrees === plane.degrees) return latestProjections.get(values);
  const { columns, from, step, width } = rays(layer, plane);
  const flat = new Float32Array(width * shape[0]);
  for (let z = 0; z < shape[0]; z++) {
    const [source, row] = [z * columns.length, (shape[0] - 1 - z) * width];
    for (let index = 0; index < columns.length; index++) {
      const value = values[source + index];
      if (value > flat[row + columns[index]]) flat[row + columns[index]] = value;
    }
  }
  const [across, along] = [[from, from + width * step], span(layer, plane.down)];
  const made = { values: flat, width, height: shape[0], across, along, degrees: plane.degrees };
  latestProjections.set(values, made);
  return made;
}

/** The voxel that the MIP shows at a point: the hottest on the line of sight. */
export function shownInProjection(layer, plane, point) {
  const { columns, from, step } = rays(layer, plane);
  const [column, z] = [Math.floor((dot(point, plane.right) - from) / step), voxelAt(layer, point)[0]];
  let [best, highest] = [point, 0];
  columns.forEach((landing, index) => {
    if (landing !== column) return;
    const voxel = [z, Math.floor(index / layer.shape[2]), index % layer.shape[2]];
    if (valueOf(layer, voxel) > highest) [best, highest] = [pointOf(layer, voxel), valueOf(layer, voxel)];
  });
  return best;
}
