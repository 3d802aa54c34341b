// Drop in a file, and see what the draws make of it.

import { formOf, post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { count, counted, estimate, fixed, percent } from "../../core/format.js";
import { card, facts, table } from "../../parts/blocks.js";
import { dropZone } from "../../parts/drop_zone.js";
import { loading, notice, withCode } from "../../parts/states.js";
import { guessList } from "./guesses.js";

// So that someone who is waiting gets an answer in seconds, however long the run was.
const MOST_DRAWS = 256;
const MOST_SHOWN = 24;
const TOP_CLASSES = 5;

export function predictionSection({ path, signal }) {
  const result = element("div.stack", { "aria-live": "polite" });
  let [job, asking, previews] = [null, null, []];

  function forget() {
    asking?.abort();
    previews.forEach(({ url }) => URL.revokeObjectURL(url));
  }

  async function predict(files) {
    forget();
    const mine = (asking = new AbortController());
    const images = files.filter(({ type }) => /^image\/(png|jpeg|gif|webp|bmp)$/.test(type));
    previews = images.map((file) => ({ name: file.name, url: URL.createObjectURL(file) }));
    show(result, loading("Predicting"));
    try {
      const thin = Math.ceil((job.draws * job.spec.sampler.chains) / MOST_DRAWS);
      const options = { query: { thin }, signal: mine.signal };
      show(result, answerOf(await post(`${path}/predict`, formOf(files), options), previews, job));
    } catch (error) {
      if (!mine.signal.aborted) show(result, notice("bad", error.message));
    }
  }

  const hint = "Images, a table or arrays, like those that the job was trained on";
  const section = card(
    "Predict",
    dropZone("Drop files here, or choose them", hint, predict),
    result,
  );
  signal.addEventListener("abort", forget);

  function update(latest) {
    job = latest;
    section.hidden = !job.draws;
  }

  return { element: section, update };
}

function answerOf(answer, previews, job) {
  const total = (answer.labels ?? answer.mean).length;
  const rows = Array.from({ length: Math.min(total, MOST_SHOWN) }, (_, row) => row);
  const nameOf = (row) => answer.names?.[row] ?? `Example ${row}`;
  // Files of one name are answered in the order in which they were sent.
  const unused = Map.groupBy(previews, ({ name }) => name);
  const tile = (row) => classTile(answer, row, nameOf(row), unused.get(nameOf(row))?.shift()?.url);
  const rest = `These are the first ${MOST_SHOWN} of ${count(total)}: \`bnode predict\` gives all. `;
  return [
    answer.warnings
      .filter((each) => !job.warnings.includes(each))
      .map((each) => notice("doubt", each)),
    answer.labels ? element("ul.examples.large", rows.map(tile)) : valueTable(answer, rows, nameOf),
    element(
      "small",
      total > MOST_SHOWN && withCode(rest),
      withCode([`From ${counted(answer.draws, "draw")}.`, ...answer.guesses].join(" ")),
    ),
  ];
}

function classTile(answer, row, name, preview) {
  const guesses = answer.probabilities[row]
    .map((probability, index) => ({ label: answer.classes[index], probability }))
    .sort((one, other) => other.probability - one.probability);
  const nats = (value) => `${fixed(2)(value)} nats`;
  return element(
    "li",
    preview && element("img", { src: preview, alt: name }),
    element(
      "div",
      element("small.name", { title: name }, name),
      element("p.headline.name", String(answer.labels[row])),
      guessList(guesses.slice(0, TOP_CLASSES)),
      facts([
        ["Uncertainty", nats(answer.entropy[row])],
        ["From disagreement", nats(answer.mutual_information[row])],
      ]),
    ),
  );
}

function valueTable(answer, rows, nameOf) {
  const column = (title, key) => ({
    title,
    kind: "figure",
    cell: (row) =>
      answer[key][row]
        .map((value, target) => estimate(value, answer.deviation[row][target]))
        .join(", "),
  });
  const level = percent(0)(answer.level);
  const columns = [
    { title: "Example", cell: nameOf },
    column("Mean", "mean"),
    column(`${level} from`, "lower"),
    column("to", "upper"),
    column("Deviation", "deviation"),
    column("From disagreement", "model_deviation"),
  ];
  return table("Predictions", columns, rows);
}
