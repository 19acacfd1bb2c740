// One volume from the gateway, with its values in their true unit. Only a corrected, calibrated activity is called SUV.
//
// A point is [towards the head, the back, the left] in mm, along the grid's own axes, as the voxels are stored.
// The layers of a job share those axes, but each has its own crop.

import { number } from "../format.js";

export const AXES = [0, 1, 2];

const VOXEL_OFFSET_AT = 108;
const COMMENT_AT = 360;

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** Read a NIfTI file as `petac_service.web.layers` writes it. */
export function readLayer(name, buffer) {
  const offset = new DataView(buffer).getFloat32(VOXEL_OFFSET_AT, true);
  const facts = JSON.parse(new TextDecoder().decode(buffer.slice(COMMENT_AT, offset)).replaceAll("\0", ""));
  const { shape, spacing_mm: spacing, origin_mm, axes } = facts.grid;
  const origin = axes.map((axis) => dot(axis, origin_mm));
  const [factor, unit] = shownUnit(name, facts);
  return {
    ...facts,
    name,
    values: new Float32Array(buffer, offset),
    factor, // from `values` to `unit`
    unit,
    inBecquerel: facts.unit === "Bq/mL",
    shape,
    spacing,
    origin,
    axes,
    low: AXES.map((axis) => origin[axis] - spacing[axis] / 2),
    high: AXES.map((axis) => origin[axis] + spacing[axis] * (shape[axis] - 0.5)),
  };
}

function shownUnit(name, { unit, suv_factor }) {
  if (name === "nac" && unit !== "proportional") return [1, unit === "SUVbw" ? "g/mL" : unit];
  if (suv_factor) return [suv_factor, "SUV"];
  return [1, { SUVbw: "SUV", proportional: "proportional units" }[unit] ?? unit];
}

/** petac's PET in the reference's unit. A scale fitted to this scan gives no true SUV, and the unit says so. */
export function scaledTo(layer, reference, { scale, shape_only }) {
  const unit = shape_only ? `fitted ${reference.unit}` : reference.unit;
  const inBecquerel = layer.inBecquerel && scale === 1;
  return { ...layer, factor: scale * reference.factor, unit, inBecquerel, scaled: true };
}

/** The nearest voxel, which may lie outside the layer. */
export const voxelAt = ({ origin, spacing }, point) =>
  AXES.map((axis) => Math.round((point[axis] - origin[axis]) / spacing[axis]));

export const pointOf = ({ origin, spacing }, voxel) => AXES.map((axis) => origin[axis] + voxel[axis] * spacing[axis]);

export const fromPatient = ({ axes }, position_mm) => axes.map((axis) => dot(axis, position_mm));

/** A point in DICOM's patient coordinates, as three whole numbers of mm. */
export const coordinates = ({ axes }, point) =>
  AXES.map((index) =>
    number(
      Math.round(
        dot(
          point,
          axes.map((axis) => axis[index]),
        ),
      ) + 0,
    ),
  );

/** A voxel's stored value, or undefined outside the layer. */
export function valueOf({ values, shape }, voxel) {
  if (AXES.some((axis) => voxel[axis] < 0 || voxel[axis] >= shape[axis])) return undefined;
  return values[(voxel[0] * shape[1] + voxel[1]) * shape[2] + voxel[2]];
}

export function hottestPoint(layer) {
  const { values, shape } = layer;
  let best = 0;
  for (let index = 1; index < values.length; index++) if (values[index] > values[best]) best = index;
  const row = Math.floor(best / shape[2]);
  return pointOf(layer, [Math.floor(row / shape[1]), row % shape[1], best % shape[2]]);
}

/** The highest and the mean stored value of the voxels whose centres lie in a sphere, and whether that is cut. */
export function inSphere(layer, point, diameter_mm) {
  const [centre, radius] = [voxelAt(layer, point), diameter_mm / 2 + 1e-6];
  const [dz, dy, dx] = layer.spacing;
  const reach = layer.spacing.map((step) => Math.floor(radius / step));
  let [highest, sum, count, cut] = [-Infinity, 0, 0, false];
  for (let z = -reach[0]; z <= reach[0]; z++) {
    for (let y = -reach[1]; y <= reach[1]; y++) {
      for (let x = -reach[2]; x <= reach[2]; x++) {
        if ((z * dz) ** 2 + (y * dy) ** 2 + (x * dx) ** 2 > radius ** 2) continue;
        const value = valueOf(layer, [centre[0] + z, centre[1] + y, centre[2] + x]);
        if (value === undefined) cut = true;
        else [highest, sum, count] = [Math.max(highest, value), sum + value, count + 1];
      }
    }
  }
  return { highest, mean: sum / count, cut };
}

export const signed = (text) => (Number(text) === 0 ? text.replace("-", "") : `+${text}`.replace("+-", "−"));

/** A stored value as a number in the layer's unit. */
export function valueText({ name, factor, unit }, stored) {
  const value = stored * factor;
  const digits = unit === "HU" ? 0 : unit.endsWith("SUV") ? 2 : null;
  const text = signed(digits === null ? number(value).replace("−", "-") : value.toFixed(digits));
  return name.startsWith("difference") ? text : text.replace("+", "");
}

/** A stored value with its unit, and after an SUV the activity too if there is room. */
export function reading(layer, stored, withActivity) {
  if (stored === undefined) return "outside";
  const main = `${valueText(layer, stored)} ${layer.unit}`;
  if (!(withActivity && layer.unit === "SUV" && layer.inBecquerel)) return main;
  return `${main} (${valueText({ name: layer.name, factor: 1, unit: "Bq/mL" }, Math.round(stored))} Bq/mL)`;
}
