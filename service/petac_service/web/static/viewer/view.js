// What all panels share: the cursor, the zoom and the middle of the view. Points are as in layer.js.

import { AXES, pointOf, voxelAt } from "./layer.js";

const MOST_ZOOM = 16;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class View {
  zoom = 1;
  crosshair = true;
  sphere_mm = 30;

  /** The cursor is always at the centre of a voxel of `layer`'s grid. */
  constructor(layer, changed) {
    Object.assign(this, { layer, changed, low: layer.low, high: layer.high });
    this.cursor = pointOf(
      layer,
      layer.shape.map((count) => Math.floor((count - 1) / 2)),
    );
    this.middle = this.cursor;
    this.include(layer);
  }

  /** Widen the view to a layer's crop. */
  include({ low, high }) {
    this.low = AXES.map((axis) => Math.min(this.low[axis], low[axis]));
    this.high = AXES.map((axis) => Math.max(this.high[axis], high[axis]));
    this.#centre(this.middle);
  }

  /** The first and the last voxel that the cursor can reach along an axis. */
  range(axis) {
    const [origin, step] = [this.layer.origin[axis], this.layer.spacing[axis]];
    return [Math.ceil((this.low[axis] - origin) / step), Math.floor((this.high[axis] - origin) / step)];
  }

  /** Put the cursor at a point, and leave the images still, as they must be under a pointer. */
  point(point) {
    const voxel = voxelAt(this.layer, point).map((index, axis) => clamp(index, ...this.range(axis)));
    this.cursor = pointOf(this.layer, voxel);
    this.changed();
  }

  /** Put the cursor at a point, and bring that to the middle. */
  goTo(point) {
    this.point(point);
    this.#centre(this.cursor);
  }

  /** Move the cursor by some voxels along each axis, and pan no further than keeps it in sight. */
  step(voxels) {
    this.point(AXES.map((axis) => this.cursor[axis] + voxels[axis] * this.layer.spacing[axis]));
    const within = (axis) => [-0.9, 0.9].map((side) => this.cursor[axis] + side * this.#half(axis));
    this.#centre(this.middle.map((value, axis) => (voxels[axis] ? clamp(value, ...within(axis)) : value)));
  }

  pan(by_mm) {
    this.#centre(AXES.map((axis) => this.middle[axis] + by_mm[axis]));
  }

  /** Zoom so that a point stays where it is on the screen, or without one, towards the cursor. */
  zoomBy(factor, point) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, MOST_ZOOM);
    this.#centre(
      point?.map((value, axis) => value + ((this.middle[axis] - value) * before) / this.zoom) ?? this.cursor,
    );
  }

  fit() {
    this.zoomBy(0);
  }

  #half(axis) {
    return (this.high[axis] - this.low[axis]) / 2 / this.zoom;
  }

  #centre(point) {
    this.middle = point.map((value, axis) =>
      clamp(value, this.low[axis] + this.#half(axis), this.high[axis] - this.#half(axis)),
    );
    this.changed();
  }
}
