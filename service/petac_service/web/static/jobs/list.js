// The list of jobs, which keeps itself up to date.

import { jobQuery, json, poll } from "../api.js";
import { badge, button, el, field, fill, focusIn, select } from "../dom.js";
import { count, moment } from "../format.js";
import { complaint, explained } from "../messages.js";
import { actions, deliveryBadge, exam, isBusy, jobName, patientName, retention, status } from "./parts.js";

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
  erased: "Erased",
};

/** What the list shows is kept with the browser's history entry, and not in the address, which would name patients. */
export function jobList(signal) {
  const [rows, message] = [el("ul", { class: "jobs" }), el("div")];
  const drawn = new Map(); // by job id: its row, and what that shows
  const kept = { filter: "", search: "", pages: [], ticked: [], opened: null, ...history.state };
  const ticked = new Set(kept.ticked);
  let { pages, opened } = kept; // where each page before this one ended, and the job that the list was left for
  let next = null;
  let latest = 0;

  const complain = (error) => signal.aborted || fill(message, complaint(error));
  const turnTo = (wanted) => ((pages = wanted), remember(), refresh().catch(complain));
  const filter = Object.assign(
    select(FILTERS, () => turnTo([])),
    { value: kept.filter },
  );
  let typing; // a search is made, and audited, once the typing pauses
  const oninput = () => (remember(), clearTimeout(typing), (typing = setTimeout(find, 300)));
  const find = () => ((searched = search.value.trim()), turnTo([]));
  const placeholder = "Name, ID, accession, date";
  const box = { type: "search", placeholder, maxlength: 256, autocomplete: "off", value: kept.search, oninput };
  const search = el("input", box);
  let searched = kept.search.trim();
  const retryHeld = button("Retry all these", retryAll, { hidden: true });
  const refusal = el("div");
  const newer = button("Newer", () => turnTo(pages.slice(0, -1)), { hidden: true });
  const older = button("Older", () => next && next !== pages.at(-1) && turnTo([...pages, next]), { hidden: true });
  const report = el("a", { class: "button primary", hidden: true });

  function remember(opened) {
    const state = { filter: filter.value, search: search.value, pages, ticked: [...ticked], opened };
    if (!signal.aborted) history.replaceState(state, "");
  }

  /** The query for the search box and the chosen filter, with `more`. */
  function query(more = {}) {
    const special = { held: { delivery: "held" }, erased: { erased: "true" } }[filter.value];
    const filters = { erased: "false", ...(special ?? { status: filter.value }), search: searched, ...more };
    return new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  }

  function retryAll() {
    fill(refusal);
    json(`/v1/jobs/retry-held?${query()}`, { method: "POST" }).then(
      () => turnTo([]),
      (error) => fill(refusal, complaint(error)),
    );
  }

  function tick(job, on) {
    if (on) ticked.add(job.id);
    else ticked.delete(job.id);
    remember();
    offerReport();
  }

  function offerReport() {
    Object.assign(report, { hidden: !ticked.size, href: `#/report/${[...ticked].join(",")}` });
    fill(report, `Validation report of ${count(ticked.size, "scan")}`);
  }

  /** Only rows that changed are drawn again, and none is moved needlessly: that would lose a click or the focus. */
  function draw(jobs, comparable) {
    const ids = new Set(jobs.map((job) => job.id));
    const focused = [...rows.children].findIndex((row) => row.contains(document.activeElement));
    for (const [id, { row }] of drawn) if (!ids.has(id)) (row.remove(), drawn.delete(id));
    jobs.forEach((job, index) => {
      const entry = drawn.get(job.id) ?? { row: el("li") };
      const onclick = () => remember(job.id);
      const shows = JSON.stringify([job, comparable.includes(job.id)]);
      const box = comparable.includes(job.id) && tickBox(job, ticked.has(job.id), tick);
      if (entry.shows !== shows) fill(entry.row, cells(job, box, onclick), actions(job, refresh));
      if (rows.children[index] !== entry.row) rows.insertBefore(entry.row, rows.children[index] ?? null);
      drawn.set(job.id, { row: entry.row, shows });
    });
    if (focused >= 0 && !rows.contains(document.activeElement)) focusRow(Math.min(focused, jobs.length - 1));
    drawn.get(opened)?.row.querySelector("a").focus();
    opened = null;
  }

  const focusRow = (index) => focusIn(rows.children[index] ?? card, rows.children[index] && "a");

  async function refresh() {
    const turn = ++latest;
    const page = await json(`/v1/jobs?${query({ limit: PAGE_SIZE, before: pages.at(-1) })}`, { signal });
    const ids = page.jobs.map((job) => job.id);
    const comparable = ids.length ? (await json(`/v1/comparisons?${jobQuery(ids)}`, { signal })).jobs : [];
    if (turn === latest) {
      if (!ids.length && pages.length) return (turnTo(pages.slice(0, -1)), 3000); // its last job has been erased
      const pressed = [older, newer, retryHeld].find((one) => one === document.activeElement);
      draw(page.jobs, comparable);
      const none = searched || filter.value ? "No job matches." : "There is no job yet.";
      fill(message, !ids.length && el("p", { class: "muted" }, none));
      retryHeld.hidden = filter.value !== "held" || !ids.length;
      [next, older.hidden, newer.hidden] = [page.next, !page.next, !pages.length];
      if (pressed?.hidden) focusRow(0);
    }
    return page.jobs.some(isBusy) ? 700 : 3000;
  }

  const card = el(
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
  offerReport();
  addEventListener(JOBS_CHANGED, () => turnTo([]), { signal });
  poll(refresh, complain, signal);
  return card;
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

function cells(job, box, onclick) {
  const failed = job.checks.filter((check) => !check.passed).length;
  const sent = `From ${job.sender}, ${moment(job.created_at)}`;
  return [
    el(
      "div",
      {},
      el("a", { href: `#/jobs/${job.id}`, "data-key": "open", onclick }, patientName(job)),
      exam(job),
      el("div", { class: "muted" }, `${job.label} · ${jobName(job)}`),
      el("div", { class: "muted" }, [sent, retention(job)].filter(Boolean).join(" · ")),
    ),
    el(
      "div",
      { class: "status" },
      status(job),
      failed > 0 && badge("bad", `${count(failed, "check")} failed`),
      !failed && job.checks.length > 0 && badge("good", `${count(job.checks.length, "check")} passed`),
      job.overridden.length > 0 && badge("warn", "Outside the card"),
      job.deliveries.map(deliveryBadge),
      job.superseded_series.length > 0 && badge("bad", "Old series in an archive"),
      box,
    ),
    job.error && !job.erased && el("p", { class: "reason" }, explained(job.error.detail)),
  ];
}
