// The list of jobs, which keeps itself up to date.

import { jobQuery, json, poll } from "../api.js";
import { badge, button, el, field, fill, notice, select } from "../dom.js";
import { count, moment } from "../format.js";
import { actions, deliveryBadge, isBusy, jobName, patient, status } from "./parts.js";

export const JOBS_CHANGED = "jobschanged";
const PAGE_SIZE = 25;
const FILTERS = {
  "": "All",
  running: "Running",
  queued: "Queued",
  receiving: "Receiving",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
  held: "Held",
};

export function jobList(signal) {
  const [rows, message] = [el("ul", { class: "jobs" }), el("div")];
  const drawn = new Map(); // by job id: its row, and what that shows
  const ticked = new Set();
  let pages = []; // where each page before this one ended
  let next = null;
  let latest = 0;

  const complain = (error) => signal.aborted || fill(message, notice("bad", error.message));
  const turnTo = (wanted) => ((pages = wanted), refresh().catch(complain));
  const filter = select(FILTERS, () => turnTo([]));
  let typing; // a search is made, and audited, once the typing pauses
  const oninput = () => (clearTimeout(typing), (typing = setTimeout(() => turnTo([]), 300)));
  const placeholder = "Name, ID or accession";
  const search = el("input", { type: "search", placeholder, maxlength: 256, autocomplete: "off", oninput });
  const retryHeld = button("Retry all these", retryAll, { hidden: true });
  const refusal = el("div");
  const newer = button("Newer", () => turnTo(pages.slice(0, -1)), { hidden: true });
  const older = button("Older", () => turnTo([...pages, next]), { hidden: true });
  const report = el("a", { class: "button primary", hidden: true });

  /** The query for the search box and the chosen filter, with `more`. */
  function query(more = {}) {
    const filters = { [filter.value === "held" ? "delivery" : "status"]: filter.value, search: search.value.trim() };
    return new URLSearchParams(Object.entries({ ...filters, ...more }).filter(([, value]) => value));
  }

  function retryAll() {
    fill(refusal);
    json(`/v1/jobs/retry-held?${query()}`, { method: "POST" }).then(
      () => turnTo([]),
      (error) => fill(refusal, notice("bad", error.message)),
    );
  }

  function tick(job, on) {
    if (on) ticked.add(job.id);
    else ticked.delete(job.id);
    Object.assign(report, { hidden: !ticked.size, href: `#/report/${[...ticked].join(",")}` });
    fill(report, `Validation report of ${count(ticked.size, "scan")}`);
  }

  /** Only rows that changed are drawn again, and none is moved needlessly: that would lose a click or the focus. */
  function draw(jobs, comparable) {
    const ids = new Set(jobs.map((job) => job.id));
    for (const [id, { row }] of drawn) if (!ids.has(id)) (row.remove(), drawn.delete(id));
    jobs.forEach((job, index) => {
      const entry = drawn.get(job.id) ?? { row: el("li") };
      const shows = JSON.stringify([job, comparable.includes(job.id)]);
      const box = comparable.includes(job.id) && tickBox(job, ticked.has(job.id), tick);
      if (entry.shows !== shows) fill(entry.row, cells(job, box), actions(job, refresh));
      if (rows.children[index] !== entry.row) rows.insertBefore(entry.row, rows.children[index] ?? null);
      drawn.set(job.id, { row: entry.row, shows });
    });
  }

  async function refresh() {
    const turn = ++latest;
    const page = await json(`/v1/jobs?${query({ limit: PAGE_SIZE, before: pages.at(-1) })}`, { signal });
    const ids = page.jobs.map((job) => job.id);
    const comparable = ids.length ? (await json(`/v1/comparisons?${jobQuery(ids)}`, { signal })).jobs : [];
    if (turn === latest) {
      draw(page.jobs, comparable);
      fill(
        message,
        !ids.length && el("p", { class: "muted" }, query().size ? "There are none." : "No scan has been sent yet."),
      );
      retryHeld.hidden = filter.value !== "held" || !ids.length;
      [next, older.hidden, newer.hidden] = [page.next, !page.next, !pages.length];
    }
    return page.jobs.some(isBusy) ? 700 : 3000;
  }

  addEventListener(JOBS_CHANGED, () => turnTo([]), { signal });
  poll(refresh, complain, signal);
  return el(
    "section",
    { class: "card" },
    el(
      "div",
      { class: "job-head" },
      el("h2", {}, "Jobs"),
      report,
      retryHeld,
      field("Find", search),
      field("Show", filter),
    ),
    refusal,
    message,
    rows,
    el("div", { class: "actions" }, newer, older),
  );
}

function tickBox(job, checked, tick) {
  const onchange = (event) => tick(job, event.target.checked);
  return el(
    "label",
    { class: "tick" },
    el("input", { type: "checkbox", checked, onchange, "data-key": "tick" }),
    "Compare",
  );
}

function cells(job, box) {
  const passed = job.checks.filter((check) => check.passed).length;
  const tone = passed === job.checks.length ? "good" : "bad";
  return [
    el(
      "div",
      {},
      el("a", { href: `#/jobs/${job.id}`, "data-key": "open" }, job.label),
      patient(job),
      el("div", { class: "muted" }, `${jobName(job)} · ${moment(job.created_at)} · ${job.sender}`),
    ),
    el(
      "div",
      { class: "status" },
      status(job),
      job.checks.length > 0 && badge(tone, `${passed} of ${count(job.checks.length, "check")}`),
      job.overridden.length > 0 && badge("warn", "Outside the card"),
      job.deliveries.map(deliveryBadge),
      job.superseded_series.length > 0 && badge("bad", "Old series in an archive"),
      box,
    ),
    job.error && !job.erased && el("p", { class: "reason" }, job.error.detail),
  ];
}
