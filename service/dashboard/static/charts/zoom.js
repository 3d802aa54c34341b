// The steps that a page's charts show. The range is in the address, and the keyboard can set it.

import { rememberInAddress } from "../core/address.js";
import { element } from "../core/dom.js";

// About as many as a chart has pixels across. A narrower range comes step by step.
export const POINTS = 500;
const MAX_STEP = 2 ** 31 - 1;

export class Zoom {
  #range = null;
  #lastStep = 1;
  #changed;
  #from = this.#input("First step");
  #to = this.#input("Last step");
  #reset = element("button", { onclick: () => this.set(null) }, "All");

  constructor(query, changed) {
    const [from, to] = ["from", "to"].map((name) => Number(query.get(name)));
    this.#range = from && to ? wholeSteps([from, to]) : null;
    this.#changed = changed;
    const scaler = (label, sign, factor) =>
      element("button", { "aria-label": label, onclick: () => this.#scale(factor) }, sign);
    this.element = element(
      "div.row.zoom",
      { role: "group", "aria-label": "Steps shown" },
      element("span", "Steps"),
      [this.#from, "–", this.#to, scaler("Zoom in", "+", 1 / 4), scaler("Zoom out", "−", 4)],
      this.#reset,
      element("small.wide", "Drag over a chart to zoom. A band spans the steps behind each point."),
    );
  }

  /** `[first, last]`, or null for all. */
  get range() {
    return this.#range;
  }

  set = (range) => {
    this.#range = range && wholeSteps(range);
    rememberInAddress({ from: this.#range?.[0], to: this.#range?.[1] });
    this.#changed();
  };

  /** For jobs that have come as far as `lastStep`: the metrics route's query, and Plotly's axis. */
  over(lastStep) {
    this.#lastStep = Math.max(lastStep, 2);
    const [from, to] = this.#shown();
    [this.#from.placeholder, this.#to.placeholder] = [from, to];
    for (const [index, input] of [this.#from, this.#to].entries()) {
      if (input !== document.activeElement) input.value = this.#range?.[index] ?? "";
    }
    this.#reset.ariaPressed = String(!this.#range);
    const ticks = to - from < 6 ? { dtick: 1 } : {};
    const tickformat = to - from > 50_000 ? "~s" : ",d";
    return {
      query: { start: from, stop: Math.min(to, lastStep) + 1, points: POINTS },
      axis: { range: [from, to], tickformat, hoverformat: ",d", ...ticks },
    };
  }

  #shown() {
    return this.#range ?? [1, this.#lastStep];
  }

  #scale(factor) {
    const [from, to] = this.#shown();
    const [middle, reach] = [(from + to) / 2, ((to - from) * factor) / 2];
    const coversAll = middle - reach <= 1 && middle + reach >= this.#lastStep;
    this.set(coversAll ? null : [middle - reach, Math.min(middle + reach, this.#lastStep)]);
  }

  #input(label) {
    const onchange = ({ target }) => {
      // Where the two cross, the one that was just typed stands.
      const other = target === this.#from ? this.#to : this.#from;
      if (this.#from.valueAsNumber >= this.#to.valueAsNumber) other.value = "";
      const [from, to] = [this.#from.valueAsNumber, this.#to.valueAsNumber];
      this.set(from || to ? [from || 1, to || Math.max(from, this.#lastStep)] : null);
    };
    return element("input", { type: "number", min: 1, "aria-label": label, onchange });
  }
}

/** At least two, and such as the server accepts. */
function wholeSteps(ends) {
  const first = Math.min(Math.max(1, Math.round(Math.min(...ends))), MAX_STEP - 1);
  return [first, Math.min(Math.max(first + 1, Math.round(Math.max(...ends))), MAX_STEP)];
}
