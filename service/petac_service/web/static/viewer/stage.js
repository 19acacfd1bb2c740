// Which images are shown, with their controls.

import { button, el, fill, notice } from "../dom.js";
import { number } from "../format.js";
import { hotSpotList } from "./comparison.js";
import { frameControl, viewControls } from "./controls.js";
import { figure } from "./figure.js";
import { help } from "./gestures.js";
import { hottestPoint, scaledTo } from "./layer.js";
import { View } from "./view.js";
import { windows } from "./windows.js";

// A tab is offered where the job has the layer that it `needs`. Its layers are loaded in the order of `loads`.
const TABS = [
  {
    title: "Result",
    needs: "nac",
    loads: ["ac", "sct", "nac"],
    figures: [
      { title: "MIP of petac's PET", names: ["ac"], projected: true },
      { title: "petac's corrected PET", names: ["ac"] },
      { title: "petac's synthetic CT", names: ["sct"] },
      { title: "Fusion of the two", names: ["sct", "ac"] },
      { title: "Uncorrected PET (NAC)", names: ["nac"] },
    ],
  },
  {
    title: "Compare PET",
    needs: "difference_ac",
    loads: ["reference_ac", "difference_ac", "ac"],
    figures: [
      { title: "petac's corrected PET", names: ["ac"] },
      { title: "Scanner's CT-corrected PET", names: ["reference_ac"] },
      { title: "petac minus scanner", names: ["difference_ac"] },
    ],
  },
  {
    title: "Compare CT",
    needs: "difference_ct",
    loads: ["sct", "reference_ct", "difference_ct"],
    figures: [
      { title: "petac's synthetic CT", names: ["sct"] },
      { title: "Scanner's CT, without the table", names: ["reference_ct"] },
      { title: "petac minus scanner", names: ["difference_ct"] },
    ],
  },
];
const PETS = ["nac", "ac", "reference_ac"];

/** Fill `root` once the first image has arrived. `load` is loading.js's, and `attempt` is viewer.js's. */
export function stage(root, job, names, load, attempt) {
  const parts = ["panels", "controls windows", "frames", "remarks", "beside"];
  const [grid, windowControls, frames, remarks, beside] = parts.map((name) => el("div", { class: name }));
  const tabs = TABS.filter((one) => names.includes(one.needs));
  const buttons = tabs.map((one) => button(one.title, () => open(one)));
  const redraw = oncePerFrame(show);
  const windowing = windows(redraw);
  let [layers, figures, frame, enlarged] = [{}, [], null, null];
  let windowed = {}; // the tab's layers of any frame, so that its controls stay while another frame loads
  let tab, view, controls;

  const keys = {
    f: (one) => ((enlarged = enlarged === one ? null : one), redraw()),
    Escape: () => ((enlarged = null), redraw()),
    c: () => controls.toggleCrosshair(),
  };

  /** Build what needs to know the scan's grid. */
  function start(layer) {
    view = new View(layer, redraw);
    controls = viewControls(view, () => view.goTo(hottestPoint(layers.ac ?? layers.nac)));
    const link = el("a", { href: `#/report/${job.id}` }, "Figures");
    const top = el("div", { class: "controls" }, tabs.length > 1 && el("div", { class: "tabs" }, buttons, link));
    top.append(...[frames, controls.above, windowControls].flat());
    const images = el("div", { class: "images" }, grid, beside);
    fill(root, top, remarks, images, el("div", { class: "controls" }, controls.below), help());
    new ResizeObserver(redraw).observe(grid);
  }

  /** Show a tab's images, each as soon as it is there. Nothing of an earlier tab or frame stays under the new titles. */
  function open(wanted) {
    if (wanted !== tab) [figures, enlarged, windowed] = [[], null, {}];
    [tab, layers] = [wanted, {}];
    buttons.forEach((one, index) => (one.ariaPressed = tabs[index] === tab));
    fill(beside);
    if (view) arrange();
    attempt(async (signal) => {
      for (const name of tab.loads.filter((one) => names.includes(one))) {
        const layer = await load(name, PETS.includes(name) ? frame : null, signal);
        if (signal.aborted) return;
        if (!view) start(layer);
        if (layer.time_frames > 1 && !frames.firstChild) fill(frames, frameControl(layer, openFrame));
        view.include(layer);
        layers[name] = layer;
        if (name === "ac" && layers.difference_ac) compare(layers.difference_ac.comparison);
        arrange();
      }
    });
  }

  function openFrame(chosen) {
    frame = chosen;
    open(tab);
  }

  function compare(comparison) {
    layers.ac = scaledTo(layers.ac, layers.reference_ac, comparison);
    fill(beside, hotSpotList(comparison, layers.ac, layers.reference_ac, goToHotSpot));
  }

  function goToHotSpot(point) {
    view.goTo(point);
    figures.find((one) => !one.root.hidden).root.scrollIntoView({ block: "nearest" });
  }

  function arrange() {
    if (!figures.length) {
      const offered = tab.figures.filter((one) => one.names.every((name) => names.includes(name)));
      figures = offered.map((one) => figure(one, view, keys));
      fill(
        grid,
        figures.map((one) => one.root),
      );
    }
    fill(windowControls, windowing.controlsFor(Object.values(Object.assign(windowed, layers))));
    fill(remarks, remarksOn(tab, layers));
    show();
  }

  function show() {
    const isPet = (one) => one.names.every((name) => PETS.includes(name));
    controls.follow({
      hasPet: figures.some(isPet),
      petLoaded: (names.includes("ac") ? "ac" : "nac") in layers,
      hasProjection: figures.some((one) => one.projected),
    });
    const suited = figures.filter((one) => controls.choice() !== "mip" || (isPet(one) && !one.projected));
    if (!suited.includes(enlarged)) enlarged = null;
    const shown = enlarged ? [enlarged] : suited;
    Object.assign(grid.dataset, { planes: controls.choice(), count: shown.length });
    for (const one of figures) one.root.hidden = !shown.includes(one);
    for (const one of shown) {
      const ready = one.names.every((name) => name in layers);
      const looks = ready ? one.names.map((name, index) => windowing.lookOf(layers[name], index > 0)) : null;
      one.show(controls.planesOf(one.projected), looks, one === enlarged);
    }
  }

  open(tabs[0]);
}

function remarksOn(tab, layers) {
  const comparison = layers.difference_ac?.comparison;
  return [
    tab.needs.startsWith("difference") &&
      el("p", { class: "muted" }, "The difference is red where petac is too high, and blue where it is too low."),
    Object.values(layers).some((layer) => layer.reduced) &&
      notice("warn", "This scan is shown at a lower resolution, so peaks read too low. The download has every voxel."),
    comparison?.shape_only &&
      notice(
        "warn",
        `Shape only: petac's PET is multiplied by ${number(comparison.scale)} to match the scanner's mean in the body. ` +
          "Its values here are fitted, and are no measurement.",
      ),
  ];
}

function oncePerFrame(work) {
  let frame;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(work);
  };
}
