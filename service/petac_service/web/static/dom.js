// Building elements. Text only ever becomes a text node, so a DICOM header cannot put markup in the page.

/** `on…` properties are listeners; the rest are attributes, left out where false or undefined. */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace the children. The keyboard's focus moves to the new element with the same `data-key`. */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (key) focusIn(parent, `[data-key="${CSS.escape(key)}"]`);
  return parent;
}

/** Give the focus to what `selector` finds, or else to `parent`, from where Tab goes on. No key then presses anything. */
export function focusIn(parent, selector) {
  const found = selector && parent.querySelector(selector);
  if (!found) parent.tabIndex = -1;
  (found || parent).focus({ preventScroll: true });
}

export const button = (text, onclick, properties) => el("button", { type: "button", onclick, ...properties }, text);

export const field = (label, control) => el("label", { class: "field" }, el("span", {}, label), control);

export const notice = (kind, ...children) =>
  el("p", { class: `notice ${kind}`, role: kind === "bad" ? "alert" : null }, children);

export const badge = (kind, text) => el("span", { class: `badge ${kind}` }, text);

export const section = (title, ...children) => el("section", { class: "card" }, el("h2", {}, title), children);

export const bullets = (items) =>
  el(
    "ul",
    {},
    items.map((item) => el("li", {}, item)),
  );

/** `choices` maps each value to its text. */
export const select = (choices, onchange) =>
  el(
    "select",
    { onchange },
    Object.entries(choices).map(([value, text]) => el("option", { value }, text)),
  );

/** Pairs of a term and its value; those without a value are left out. */
export const facts = (pairs) =>
  el(
    "dl",
    {},
    pairs.filter(([, value]) => value).map(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]),
  );

export const table = (titles, rows) =>
  el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        titles.map((title) => el("th", { scope: "col" }, title)),
      ),
    ),
    el(
      "tbody",
      {},
      rows.map((cells) =>
        el(
          "tr",
          {},
          cells.map((cell) => el("td", {}, cell)),
        ),
      ),
    ),
  );
