// A model's card, as a page.

import { json } from "../api.js";
import { badge, bullets, el, facts, fill, section, table } from "../dom.js";
import { checkName, count, limits, number, OUTPUT_NAMES, words } from "../format.js";
import { explained } from "../messages.js";

const TAKES = {
  relative: "Uncorrected PET in any units",
  suv: "Uncorrected PET that is calibrated, so that it has a true SUV",
  "scanner-suv": "Uncorrected PET from the scanners listed here, and no others",
};

export async function modelsPage(root, name, signal) {
  const { models, default: usual } = await json("/v1/models", { signal });
  const card = models.find((model) => model.name === (name || usual));
  if (!card) throw new Error("That model is not installed.");
  const link = (model) =>
    el("a", { href: `#/models/${model.name}`, "aria-current": model === card && "page" }, model.name);
  fill(
    root,
    models.length > 1 && el("nav", { class: "tabs", "aria-label": "Models" }, models.map(link)),
    el(
      "div",
      {},
      el("h1", {}, `Model ${card.name}, version ${card.version}`),
      el("p", { class: "prose" }, card.description),
    ),
    el(
      "div",
      { class: "columns" },
      section("What it is for", purpose(card)),
      section("Its limits", card.limits.length ? bullets(card.limits.map(explained)) : el("p", {}, "The card states none.")),
    ),
    section("What was measured", el("div", { class: "columns" }, figures(card))),
    el(
      "div",
      { class: "columns" },
      section(
        "What it was trained on",
        el("p", {}, card.trained_on || "The card does not say."),
        bullets(card.credits),
      ),
      checks(card),
    ),
    el("p", { class: "muted" }, `Hash ${card.sha256}`),
  );
}

const evidence = (kind, scans) => {
  const noun = kind === "measured" ? "real scan" : "simulated scan";
  return badge(kind === "measured" ? "good" : "warn", scans ? count(scans, noun) : `${noun}s`);
};

function purpose({ scope, ...card }) {
  const listed = (entries, text) =>
    entries.length ? entries.map((entry) => el("div", {}, `${text(entry)} `, evidence(entry.evidence))) : "Not limited";
  const named = (entry) => entry.name;
  const scanner = ({ manufacturer, model, units, note }) =>
    [[manufacturer, model].filter((part) => part !== "any").join(" ") || "Any", units !== "any" && units, note]
      .filter(Boolean)
      .join(", ");
  return facts([
    ["Takes", TAKES[card.input_scale]],
    ["Gives", card.outputs.map((name) => OUTPUT_NAMES[name]).join(", ")],
    ["Tracers", listed(scope.tracers, named)],
    ["Nuclides", listed(scope.nuclides, named)],
    ["Ages", listed(scope.ages, (ages) => `${words(limits(ages.low_years, ages.high_years))} years`)],
    ["Scanners", listed(scope.scanners, scanner)],
    ["Regions", listed(scope.regions, named)],
    ["Voxels", scope.max_voxel_mm && `At most ${scope.max_voxel_mm} mm`],
    ["Length", scope.min_length_mm && `At least ${scope.min_length_mm} mm`],
  ]);
}

function figures(card) {
  if (!card.figures.length) return el("p", {}, "The card gives no measurement.");
  return card.figures.map((figure) =>
    el(
      "div",
      {},
      el(
        "p",
        {},
        `${figure.name}: `,
        el("strong", {}, `${number(figure.value)}\u00a0${figure.unit} `),
        evidence(figure.evidence, figure.scans),
      ),
      el("p", { class: "muted" }, explained(figure.method)),
    ),
  );
}

function checks(card) {
  const rows = Object.entries(card.checks).map(([name, [low, high]]) => [checkName(name), limits(low, high)]);
  return rows.length > 0 && section("Checks on every scan", table(["Check", "Limits"], rows));
}
