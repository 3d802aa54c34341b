// The blocks that pages are laid out with.

import { element } from "../core/dom.js";
import { estimate } from "../core/format.js";

export function card(title, ...content) {
  return element("section.card", element("h2", title), content);
}

/** `rows` are `[term, value]`. One that is falsy is left out. */
export function facts(rows, kind = "facts") {
  const pair = ([term, value]) => element("div", element("dt", term), element("dd", value));
  return element(`dl.${kind}`, rows.filter(Boolean).map(pair));
}

/** Each column has a `title`, a function `cell` of the row, and perhaps a `kind`, its class. */
export function table(label, columns, rows, keyOf = () => null) {
  const head = ({ title, kind }) => element("th", { scope: "col", class: kind }, title);
  const cells = (row) => columns.map(({ cell, kind }) => element("td", { class: kind }, cell(row)));
  const body = rows.map((row) => element("tr", { "data-key": keyOf(row) }, cells(row)));
  return element(
    "div.scroller",
    { role: "region", "aria-label": label, tabindex: 0 },
    element("table", element("thead", element("tr", columns.map(head))), element("tbody", body)),
  );
}

export function code(text) {
  async function copy({ target }) {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  // A page has a clipboard only on localhost and over TLS.
  const button = navigator.clipboard && element("button.quiet", { onclick: copy }, "Copy");
  return element("div.code", element("pre", { tabindex: 0 }, text), button);
}

export function field(label, control, hint) {
  return element("label.field", element("span", label), control, hint && element("small", hint));
}

/** `segments` are `{share, colour, title}`, from the left. */
export function bar(segments, attributes = { "aria-hidden": "true" }) {
  const piece = ({ share, colour, title }) => {
    const width = (100 * Math.min(share, 1)).toFixed(2);
    return element("span", { title, style: `width: ${width}%; background: ${colour}` });
  };
  return element("div.bar", attributes, segments.map(piece));
}

export function swatch(colour) {
  return element("span.swatch", { style: `background: ${colour}` });
}

/** A value and its interval, with the digits that their standard deviation leaves known. */
export function withInterval(value, lower, upper, deviation) {
  const shown = (each) => estimate(each, deviation);
  return [shown(value), element("span.muted", ` (${shown(lower)} to ${shown(upper)})`)];
}
