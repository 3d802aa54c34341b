// A chart with its title and legend. Plotly is slow, so it draws only what is near the screen.

import { element, show } from "../core/dom.js";
import { swatch } from "../parts/blocks.js";
import { CONFIG, layoutOf } from "./layout.js";
import { loadPlotly, plainLabel } from "./plotly.js";

/**
 * A figure is `{title, note, curves, x, y, layout, offersLog}`: `x`, `y` and `layout` go to Plotly.
 * A curve is `{key, name, colour, traces, reading, hidden}`: an entry of the legend, and Plotly's
 * traces for it. Only `traces` and, if there are several curves, `name` are needed.
 */
export class Chart {
  #plot = element("div.plot", { role: "img" });
  #caption = element("figcaption");
  #legend = element("div.legend");
  #toggled = new Set();
  #logarithmic = false;
  #inSight = false;
  #stale = false;
  #figure;
  #onZoom;
  #sight = new IntersectionObserver((entries) => this.#seen(entries.at(-1).isIntersecting));
  #size = new ResizeObserver(() => this.#resized());

  /** `onZoom` gets the range of x that was dragged over, or null after a double click. */
  constructor(onZoom) {
    this.#onZoom = onZoom;
    this.element = element("figure.card.chart", this.#caption, this.#plot, this.#legend);
    this.#sight.observe(this.#plot);
    this.#size.observe(this.#plot);
  }

  draw(figure) {
    this.#figure = figure;
    this.#plot.ariaLabel = `Chart: ${figure.title}`;
    show(this.#caption, this.#heading());
    show(
      this.#legend,
      figure.curves.filter(({ name }) => name).map((curve) => this.#entry(curve)),
    );
    this.#stale = true;
    this.#render();
  }

  remove() {
    this.#sight.disconnect();
    this.#size.disconnect();
    this.#inSight = false;
    window.Plotly?.purge(this.#plot);
    this.element.remove();
  }

  #heading() {
    const { title, note, offersLog } = this.#figure;
    const onclick = () => {
      this.#logarithmic = !this.#logarithmic;
      this.draw(this.#figure);
    };
    const disabled = this.#hasNegatives();
    const state = {
      "aria-pressed": String(this.#logarithmic && !disabled),
      title: disabled ? "A logarithmic scale cannot show values below zero" : "Logarithmic scale",
      disabled,
    };
    return [
      element("div", element("h3", title), note && element("small", note)),
      offersLog && element("button.quiet.toggle", { ...state, onclick }, "log"),
    ];
  }

  #hasNegatives() {
    const isNegative = ({ traces }) => traces.some(({ y }) => y?.some((value) => value < 0));
    return this.#figure.curves.some((curve) => this.#isShown(curve) && isNegative(curve));
  }

  #entry(curve) {
    const key = curve.key ?? curve.name;
    const onclick = () => {
      if (!this.#toggled.delete(key)) this.#toggled.add(key);
      this.draw(this.#figure);
    };
    return element(
      "button",
      { "aria-pressed": String(this.#isShown(curve)), title: curve.name, onclick },
      swatch(curve.colour),
      element("span.name", curve.name),
      curve.reading && element("b", curve.reading),
    );
  }

  #isShown({ key, name, hidden = false }) {
    return hidden === this.#toggled.has(key ?? name);
  }

  #seen(inSight) {
    this.#inSight = inSight;
    this.#render();
  }

  #resized() {
    const width = this.#plot.layout?.width;
    if (width && width !== this.#plot.clientWidth) this.draw(this.#figure);
  }

  async #render() {
    const Plotly = await loadPlotly();
    // Drawing would end a drag that has begun. The next refresh makes up for it.
    if (!this.#stale || !this.#inSight || document.querySelector(".dragcover")) return;
    this.#stale = false;
    const named = ({ name = "", traces }) =>
      traces.map((trace) => ({ ...trace, name: plainLabel(name) }));
    const traces = this.#figure.curves.filter((curve) => this.#isShown(curve)).flatMap(named);
    const logarithmic = this.#logarithmic && !this.#hasNegatives();
    const manner = { zoomable: Boolean(this.#onZoom), logarithmic };
    const size = { width: this.#plot.clientWidth, height: this.#plot.clientHeight };
    // A copy, because Plotly writes the range that is dragged over into what it was given.
    const layout = structuredClone({ ...layoutOf(this.#figure, manner), ...size });
    const isFirst = !this.#plot.on;
    const drawn = Plotly.react(this.#plot, traces, layout, CONFIG);
    if (isFirst && this.#onZoom) this.#listen();
    await drawn;
  }

  #listen() {
    this.#plot.on("plotly_doubleclick", () => this.#onZoom(null));
    this.#plot.on("plotly_relayout", (change) => {
      const [from, to] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (from !== undefined && to !== undefined) this.#onZoom([from, to]);
    });
  }
}
