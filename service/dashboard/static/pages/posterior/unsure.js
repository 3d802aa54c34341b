// The held-out examples that the ensemble is least sure of.

import { get } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { fixed } from "../../core/format.js";
import { splitsOf } from "../../parts/scores.js";
import { notice } from "../../parts/states.js";
import { guessList } from "./guesses.js";

export function unsureSection({ path, signal }) {
  const section = element("div");
  const pictures = new Map();
  let [shown, problem, fetching, hasImages] = [null, null, false, undefined];

  function draw() {
    const { split, examples } = shown;
    const tile = (example) =>
      exampleTile(example, pictures.get(`${split} ${example.index}`), hasImages);
    const header = element(
      "header",
      element("h2", "Least certain examples"),
      element("small", `Of the ${split} split, by entropy. The true class is green.`),
    );
    const tiles = element("ul.examples", examples.map(tile));
    show(
      section,
      element("section.card.stack", header, problem && notice("doubt", problem), tiles),
    );
  }

  /** The server takes a second or two over them, which the rest of the page does not wait for. */
  async function fetchPictures(job) {
    const { split, examples } = shown;
    const indices = examples
      .map(({ index }) => index)
      .filter((i) => !pictures.has(`${split} ${i}`));
    if (fetching || hasImages === false || !indices.length) return;
    fetching = true;
    try {
      const dataset = `datasets/${encodeURIComponent(job.spec.data.dataset)}`;
      hasImages ??= (await get(dataset, {}, signal)).input_shape?.length === 3;
      const query = { split, indices: String(indices) };
      const { items } = hasImages ? await get(`${path}/images`, query, signal) : { items: [] };
      for (const { index, png } of items) pictures.set(`${split} ${index}`, png);
      problem = null;
    } catch (error) {
      problem = `The images cannot be shown. ${error.message}`;
    }
    fetching = false;
    if (shown) draw();
    if (shown && !problem) fetchPictures(job); // The report may have changed meanwhile.
  }

  function update(job, report) {
    const [split, scores] = splitsOf(report)[0] ?? [];
    shown = scores?.least_certain && { split, examples: scores.least_certain };
    if (!shown) return show(section);
    draw();
    fetchPictures(job);
  }

  return { element: section, update };
}

function exampleTile({ index, label, entropy, top }, png, hasImages) {
  const picture = png
    ? element("img", { src: `data:image/png;base64,${png}`, alt: `Example ${index}` })
    : hasImages && element("div.placeholder");
  const truth = element(
    "small.name",
    { title: String(label) },
    "True: ",
    element("b", String(label)),
  );
  const details = element("small", `#${index} · ${fixed(2)(entropy)} nats`);
  return element("li", picture, element("div", truth, guessList(top, label), details));
}
