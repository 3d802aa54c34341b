// What was typed into the page for a new job. The browser keeps it, so that nothing loses it.

import { rememberInAddress, withQuery } from "../../core/address.js";
import { element, show } from "../../core/dom.js";
import { moment } from "../../core/format.js";
import { notice } from "../../parts/states.js";

// A key for each, so that two tabs do not write over one another's.
const PREFIX = "bnode-draft-";
const MOST_DRAFTS = 50;

/** A draft is `{id, at, choices, text}`. Its text is null unless that was typed into. */
export class Drafts {
  element = element("div.stack");
  #id;
  #left;

  constructor(id) {
    this.#id = id;
    this.#draw();
  }

  get current() {
    return stored().find(({ id }) => id === this.#id);
  }

  save(choices, text) {
    const isNew = !this.#id;
    this.#id ||= crypto.getRandomValues(new Uint32Array(2)).join("-");
    const draft = { id: this.#id, at: Date.now(), choices, text };
    localStorage.setItem(PREFIX + this.#id, JSON.stringify(draft));
    if (!isNew) return;
    for (const { id } of stored().slice(MOST_DRAFTS)) localStorage.removeItem(PREFIX + id);
    rememberInAddress({ draft: this.#id });
    this.#draw();
  }

  /** Leaves the present draft as it stands. The next save begins another. */
  setAside() {
    this.#left = this.current ?? this.#left;
    this.#id = null;
    rememberInAddress({ draft: null });
    this.#draw();
  }

  #draw() {
    const left = this.#left;
    const address = ({ id }) => withQuery("#/new", { draft: id });
    const entry = (draft) =>
      element(
        "li",
        element("a", { href: address(draft) }, moment(draft.at)),
        ` ${draft.choices.dataset}`,
      );
    const others = stored().filter(({ id }) => id !== this.#id);
    const kept = left && notice("plain", "What you typed is kept as a draft. ");
    kept?.lastChild.append(element("a", { href: address(left) }, "Go back to it"));
    show(
      this.element,
      kept,
      others.length > 0 &&
        element("details", element("summary", "Earlier drafts"), element("ul", others.map(entry))),
    );
  }
}

/** Newest first. */
function stored() {
  return Object.keys(localStorage)
    .filter((key) => key.startsWith(PREFIX))
    .map((key) => JSON.parse(localStorage.getItem(key)))
    .sort((one, other) => other.at - one.at);
}
