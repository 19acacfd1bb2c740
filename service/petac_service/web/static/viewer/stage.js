// Which images are shown, with their controls and readings.

import { request } from "../api.js";
import { button, el, field, fill, notice, select } from "../dom.js";
import { number, words } from "../format.js";
import { cursor } from "./cursor.js";
import { aim, clearFrom, gradient, paint, panelAt, PLANES, readImage } from "./panel.js";
import { reading, scaleUnit } from "./values.js";
import { windows } from "./windows.js";

// For each tab, its panels and their layers. A tab is offered where the job has the layer that it needs.
const TABS = [
  {
    title: "Result",
    needs: "nac",
    panels: { "Uncorrected PET": ["nac"], "Synthetic CT": ["sct"], "Corrected PET": ["ac"], Fusion: ["sct", "ac"] },
  },
  {
    title: "Compare PET",
    needs: "difference_ac",
    panels: { "Corrected PET": ["ac"], "CT-corrected PET": ["reference_ac"], Difference: ["difference_ac"] },
  },
  {
    title: "Compare CT",
    needs: "difference_ct",
    panels: { "Synthetic CT": ["sct"], "True CT, without the table": ["reference_ct"], Difference: ["difference_ct"] },
  },
];

export async function stage(root, job, listing, signal, fail) {
  const images = {};
  const imageOf = (name) =>
    (images[name] ??= request(`/v1/jobs/${job.id}/layers/${name}.nii`, { signal })
      .then((reply) => reply.arrayBuffer())
      .then(readImage));
  let views = [];
  let latest = 0;

  const windowing = windows(listing, oncePerFrame(repaint));
  const point = cursor(await imageOf("nac"), listing.hottest_mm, oncePerFrame(follow));
  const planes = select(
    Object.fromEntries(Object.keys(PLANES).map((name) => [name, name === "all" ? "All three" : words(name)])),
    follow,
  );
  const [grid, controls, remarks, position] = ["panels", "controls", "remarks", "position"].map((name) =>
    el("div", { class: name }),
  );
  const tabs = TABS.filter((tab) => tab.needs in listing.layers);
  const buttons = tabs.map((tab) => button(tab.title, () => open(tab).catch(fail)));

  /** Only panels whose window has changed are painted again, since that means a pass over the whole volume. */
  function repaint() {
    for (const view of views) {
      const looks = view.names.map((name, index) => ({
        ...windowing.windowOf(name),
        opacity: index ? windowing.opacity() : 1,
      }));
      if (view.looks === (view.looks = JSON.stringify(looks))) continue;
      paint(
        view.panel,
        looks.map((look, index) => ({ ...look, image: view.images[index] })),
      );
      fill(view.legend, legend(view.panel, listing.layers, view.names.at(-1), looks.at(-1)));
    }
  }

  function follow() {
    grid.dataset.planes = planes.value;
    for (const { panel, names, images, readout } of views) {
      aim(panel, point.voxel(), PLANES[planes.value]);
      fill(
        readout,
        names.map((name, index) => el("span", {}, reading(listing.layers[name], name, point.valueIn(images[index])))),
      );
    }
    fill(position, point.position());
  }

  async function open(tab) {
    const turn = ++latest;
    const wanted = Object.entries(tab.panels).filter(([, names]) => names.every((name) => name in listing.layers));
    const made = await Promise.all(
      wanted.map(async ([title, names], index) => ({
        title,
        names,
        images: await Promise.all(names.map(imageOf)),
        panel: await panelAt(index),
        legend: el("div", { class: "legend" }),
        readout: el("output"),
      })),
    );
    if (signal.aborted || turn !== latest) return;
    views = made;
    clearFrom(views.length);
    for (const { panel, title } of views) {
      panel.canvas.ariaLabel = `${title}. The arrow keys, Page Up and Page Down move the cursor.`;
      panel.onkey = point.onkey;
      panel.nv.onLocationChange = ({ vox }) => point.moveTo(vox);
    }
    buttons.forEach((one, index) => (one.ariaPressed = tabs[index] === tab));
    fill(
      grid,
      views.map((view) =>
        el("figure", {}, el("figcaption", {}, view.title), view.readout, view.panel.frame, view.legend),
      ),
    );
    fill(controls, field("Planes", planes), windowing.controlsFor(views.flatMap((view) => view.names)));
    fill(remarks, remarksOn(tab, listing));
    if (!root.contains(grid))
      fill(
        root,
        top(job, listing, buttons),
        remarks,
        controls,
        grid,
        el("div", { class: "controls" }, point.controls, position),
      );
    for (const { panel } of views) panel.nv.resizeListener();
    repaint();
    follow();
  }

  signal.addEventListener("abort", () => ((views = []), clearFrom(0)));
  await open(tabs[0]);
}

function top(job, { patient_id, study_date }, buttons) {
  const exam = [patient_id && `Patient ID ${patient_id}`, study_date.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3")];
  return el(
    "div",
    { class: "controls top" },
    buttons.length > 1 && el("div", { class: "tabs" }, buttons, el("a", { href: `#/report/${job.id}` }, "Figures")),
    el("span", { class: "position" }, exam.filter(Boolean).join(" · ")),
  );
}

function remarksOn(tab, { not_compared, reduced, shape_only, scale, time_frames }) {
  return [
    tab.needs.startsWith("difference") &&
      el("p", { class: "muted" }, "The difference is red where petac is too high, and blue where it is too low."),
    not_compared && notice("warn", `There is no comparison. ${not_compared}`),
    time_frames > 1 && notice("warn", `This is the last of ${time_frames} frames. The download has them all.`),
    reduced &&
      notice("warn", "This scan is shown at a lower resolution, so peaks read too low. The download has every voxel."),
    shape_only &&
      tab.needs === "difference_ac" &&
      notice(
        "warn",
        `Shape only: for the colours and the difference, petac's PET is multiplied by ${number(scale)} to match the reference's mean in the body.`,
      ),
  ];
}

function legend(panel, layers, name, { colours, low, high }) {
  const [factor, unit] = scaleUnit(layers[name], name);
  const bar = el("div", { class: "bar" });
  bar.style.background = gradient(panel, colours);
  return [bar, el("span", {}, number(low * factor)), el("span", {}, `${number(high * factor)} ${unit}`)];
}

function oncePerFrame(work) {
  let frame;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(work);
  };
}
