// Drawing one image on a canvas, with a tile for each of its planes.

import { el } from "../dom.js";
import { AXES, dot } from "./layer.js";
import { isProjection, picture, span } from "./planes.js";

const GAP_PX = 4;
const CROSSHAIR = "rgb(0 160 255)";
// Ways to place three planes, as rows of their indices. The one that shows them largest is taken.
const ARRANGEMENTS = [[[0], [1], [2]], [[0], [1, 2]], [[0, 1, 2]]];

const scratch = el("canvas");
const total = (numbers) => numbers.reduce((sum, one) => sum + one, 0);

/** Divide a canvas among planes. A tile's `scale` is in CSS pixels for a mm, and is the same in all. */
export function tilesOf({ clientWidth: width, clientHeight: height }, planes, view) {
  const length = (direction) => span(view, direction).reduce((from, to) => to - from);
  // A MIP keeps its size while it turns. The corners of the view, which it then loses, are mostly air.
  const breadth = (plane) =>
    isProjection(plane) ? Math.max(length([0, 1, 0]), length([0, 0, 1])) : length(plane.right);
  const options = (planes.length === 1 ? [[[0]]] : ARRANGEMENTS).map((arrangement) => {
    const rows = arrangement.map((row) => row.map((index) => planes[index]));
    const widths = rows.map((row) => total(row.map(breadth)));
    const heights = rows.map((row) => Math.max(...row.map((plane) => length(plane.down))));
    return { rows, widths, heights, scale: Math.min(width / Math.max(...widths), height / total(heights)) };
  });
  const { rows, widths, heights, scale } = options.reduce((best, one) => (one.scale > best.scale ? one : best));
  const tiles = [];
  let top = 0;
  rows.forEach((row, index) => {
    const tileHeight = ((height + GAP_PX) * heights[index]) / total(heights);
    let left = 0;
    for (const plane of row) {
      const tileWidth = ((width + GAP_PX) * breadth(plane)) / widths[index];
      const size = { width: tileWidth - GAP_PX, height: tileHeight - GAP_PX };
      tiles.push({ plane, left, top, ...size, scale: 0.97 * scale * view.zoom });
      left += tileWidth;
    }
    top += tileHeight;
  });
  return tiles;
}

/** The mm in the patient that a movement on the screen covers. */
export const distanceOf = ({ plane, scale }, x, y) =>
  AXES.map((axis) => (x * plane.right[axis] + y * plane.down[axis]) / scale);

/** The point under a place on the canvas, in the plane through the cursor. */
export function pointAt(tile, view, x, y) {
  const [cursorX, cursorY] = placeOf(tile, view, view.cursor);
  return distanceOf(tile, x - cursorX, y - cursorY).map((mm, axis) => view.cursor[axis] + mm);
}

function placeOf(tile, view, point) {
  return placeOfDistances(tile, view, dot(point, tile.plane.right), dot(point, tile.plane.down));
}

function placeOfDistances({ plane, left, top, width, height, scale }, view, right_mm, down_mm) {
  return [
    left + width / 2 + (right_mm - dot(view.middle, plane.right)) * scale,
    top + height / 2 + (down_mm - dot(view.middle, plane.down)) * scale,
  ];
}

/** `looks` are { layer, colours, low, high, opacity }, from the bottom up. `low` and `high` are in the layer's unit. */
export function draw(canvas, planes, looks, view) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const background = looks[0].colours.background;
  for (const tile of tilesOf(canvas, planes, view)) {
    context.save();
    context.beginPath();
    context.rect(tile.left, tile.top, tile.width, tile.height);
    context.clip();
    context.fillStyle = background;
    context.fill();
    for (const look of looks) drawLayer(context, tile, look, view);
    context.globalAlpha = 1;
    if (view.crosshair) drawCrosshair(context, tile, view);
    drawMarks(context, tile, background);
    context.restore();
  }
}

function drawLayer(context, tile, { layer, colours, low, high, opacity }, view) {
  const flat = picture(layer, tile.plane, view.cursor);
  if (!flat) return;
  const { values, width, height, across, along } = flat;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const [gain, offset] = [(255 * layer.factor) / (high - low), 0.5 - (255 * low) / (high - low)];
  for (let index = 0; index < values.length; index++) {
    pixels[index] = colours.table[Math.min(Math.max(values[index] * gain + offset, 0), 255) | 0];
  }
  Object.assign(scratch, { width, height }).getContext("2d").putImageData(image, 0, 0);
  const [[left, top], [right, bottom]] = [0, 1].map((end) => placeOfDistances(tile, view, across[end], along[end]));
  context.globalAlpha = opacity;
  context.drawImage(scratch, left, top, right - left, bottom - top);
  scratch.width = 0; // it outlives the page, and must not keep a patient's image
}

/** The lines stop at the sphere, so that they never cover what is measured. */
function drawCrosshair(context, tile, view) {
  const [x, y] = placeOf(tile, view, view.cursor).map((place) => Math.floor(place) + 0.5);
  const radius = (view.sphere_mm / 2) * tile.scale;
  const reach = isProjection(tile.plane) ? radius + 8 : 1e4;
  context.strokeStyle = CROSSHAIR;
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  for (const [dx, dy] of [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ]) {
    context.moveTo(x + dx * radius, y + dy * radius);
    context.lineTo(x + dx * reach, y + dy * reach);
  }
  context.stroke();
}

/** The side of the patient at the tile's left edge and at its top, with a rim that keeps them legible on any image. */
function drawMarks(context, { plane, left, top, width, height }, background) {
  Object.assign(context, { font: "bold 12px sans-serif", fillStyle: "#888", strokeStyle: background, lineWidth: 3 });
  for (const [text, x, y] of [
    [plane.marks[0], left + 4, top + height / 2 - 6],
    [plane.marks[1], left + width / 2 + 6, top + 14],
  ]) {
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }
}
