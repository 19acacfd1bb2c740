// What the mouse, the keys and fingers do on an image.

import { el } from "../dom.js";
import { distanceOf, pointAt, tilesOf } from "./panel.js";
import { isProjection, shownInProjection } from "./planes.js";

export const ZOOM_STEP = Math.SQRT2;
const TAP_MS = 400;
const TAP_PX = 10;
const PAN_PX = 40;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const HELP = {
  Cursor: "click or drag; arrow keys",
  Slices: "wheel, after a click; Page Up, Page Down",
  Zoom: "Ctrl + wheel; + and −; 0 to fit",
  Pan: "Shift + drag, or the right button; Shift + arrow keys",
  "Full size": "double click; F; Esc to go back",
  Crosshair: "C",
  "By touch": "a tap moves the cursor; two fingers zoom and pan",
};

export const help = () =>
  el(
    "div",
    { class: "keys", role: "note", "aria-label": "Mouse and keys" },
    Object.entries(HELP).map(([task, means]) => el("span", {}, el("b", {}, task), ` ${means}`)),
  );

/** `panel` has the `canvas`, and its present `planes` and `layers`. `keys` maps further keys to what they do. */
export function listen(panel, view, keys) {
  const { canvas } = panel;
  let chosen = 0; // the tile that was last pressed, in which the keys move
  let last;

  const tiles = () => tilesOf(canvas, panel.planes, view);
  const tile = () => tiles()[chosen] ?? tiles()[0];
  function placeOf({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
  function choose([x, y]) {
    chosen = Math.max(
      tiles().findLastIndex(({ left, top }) => x >= left && y >= top),
      0,
    );
  }
  function point(place) {
    const [{ plane }, under] = [tile(), pointAt(tile(), view, ...place)];
    if (isProjection(plane)) view.goTo(shownInProjection(panel.layers[0], plane, under));
    else view.point(under);
  }
  const drag = (from, to) => view.pan(distanceOf(tile(), from[0] - to[0], from[1] - to[1]));
  function stepSlice(by) {
    const { normal = 0 } = tile().plane;
    view.step([0, 1, 2].map((axis) => (axis === normal ? by : 0)));
  }

  canvas.onpointerdown = (event) => {
    choose(placeOf(event));
    last = { place: placeOf(event), time: event.timeStamp, alone: event.isPrimary };
    if (event.pointerType === "touch") return;
    canvas.setPointerCapture(event.pointerId);
    if (event.button === 0 && !event.shiftKey) point(last.place);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch" || !canvas.hasPointerCapture(event.pointerId)) return;
    if (event.buttons !== 1 || event.shiftKey) drag(last.place, placeOf(event));
    else if (!isProjection(tile().plane)) point(placeOf(event));
    last.place = placeOf(event);
  };
  // One finger belongs to the page, which it scrolls. Only a short tap moves the cursor.
  canvas.onpointerup = (event) => {
    if (event.pointerType !== "touch" || !last.alone || event.timeStamp - last.time > TAP_MS) return;
    if (Math.hypot(...placeOf(event).map((value, axis) => value - last.place[axis])) < TAP_PX) point(last.place);
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.ondblclick = keys.f;

  let pinch;
  function onTouch(event) {
    const before = pinch;
    pinch = null;
    if (event.targetTouches.length !== 2) return;
    if (event.cancelable) event.preventDefault();
    const [a, b] = [...event.targetTouches].map(placeOf);
    pinch = { place: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], apart: Math.hypot(a[0] - b[0], a[1] - b[1]) || 1 };
    if (event.type === "touchstart" || !before) return;
    view.zoomBy(pinch.apart / before.apart, pointAt(tile(), view, ...before.place));
    drag(before.place, pinch.place);
  }
  for (const type of ["touchstart", "touchmove"]) canvas.addEventListener(type, onTouch, { passive: false });

  // The wheel scrolls the page until the image has the focus. A pinch on a touchpad arrives as Ctrl + wheel.
  function onWheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && document.activeElement !== canvas) return;
    event.preventDefault();
    choose(placeOf(event));
    if (!zooms) return stepSlice(-Math.sign(event.deltaY));
    const steps = Math.min(Math.max(-event.deltaY / 40, -1), 1);
    view.zoomBy(ZOOM_STEP ** steps, pointAt(tile(), view, ...placeOf(event)));
  }
  canvas.addEventListener("wheel", onWheel, { passive: false });

  const allKeys = {
    PageUp: () => stepSlice(1),
    PageDown: () => stepSlice(-1),
    "+": () => view.zoomBy(ZOOM_STEP),
    "=": () => view.zoomBy(ZOOM_STEP),
    "-": () => view.zoomBy(1 / ZOOM_STEP),
    0: () => view.fit(),
    ...keys,
  };
  canvas.onkeydown = (event) => {
    const [arrow, action] = [ARROWS[event.key], allKeys[event.key] ?? allKeys[event.key.toLowerCase()]];
    if (event.ctrlKey || event.metaKey || event.altKey || !(arrow || action)) return;
    event.preventDefault();
    if (action) action();
    else if (event.shiftKey) view.pan(distanceOf(tile(), ...arrow.map((side) => side * PAN_PX)));
    else view.step(distanceOf({ ...tile(), scale: 1 }, ...arrow).map(Math.round));
  };
}
