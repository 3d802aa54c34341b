import { element } from "../../core/dom.js";
import { percent } from "../../core/format.js";
import { bar } from "../../parts/blocks.js";

/** Classes as bars. Each guess is `{label, probability}`. The true class, if known, is green. */
export function guessList(guesses, truth) {
  const entry = ({ label, probability }) =>
    element(
      "li",
      element("span.name", { title: String(label) }, String(label)),
      bar([{ share: probability, colour: label === truth ? "var(--good)" : "var(--busy)" }]),
      element("b", percent(0)(probability)),
    );
  return element("ul.guesses", guesses.map(entry));
}
