// The scores by which jobs are compared, and which job is best by each.

import { fixed } from "../../core/format.js";
import { SCORES } from "../../parts/scores.js";

const LOO = { key: "elpd", title: "LOO log density", format: fixed(1), higherIsBetter: true };

/**
 * Each has a `title`, a `format`, the jobs' `values`, and perhaps their `errors`. It has a `best`
 * only if it `isFair`: if all the values are of the same observations.
 */
export function measuresOf(reports) {
  const ofSplit = (split) =>
    SCORES.map((score) =>
      measure(
        {
          ...score,
          title: `${score.title}, ${split}`,
          isCriterion: split === "validation" && score.key === "nll",
        },
        reports.map((report) => report.scores?.[split]),
      ),
    );
  const loos = reports.map(({ loo }) => loo);
  const loo = measure({ ...LOO, isCriterion: true, errors: loos.map((each) => each?.se) }, loos);
  const heldOut = [...ofSplit("validation"), ...ofSplit("test")].filter(isKnown);
  // The closest fit to what was fitted is not the best, so these have no winner.
  const fitted = heldOut.length ? [] : ofSplit("train").map((each) => ({ ...each, best: null }));
  return [loo, ...heldOut, ...fitted].filter(isKnown);
}

function measure(kind, parts) {
  const values = parts.map((part) => part?.[kind.key]);
  const known = values.filter(Number.isFinite);
  const marks = parts.filter((_, row) => Number.isFinite(values[row])).map((it) => it.fingerprint);
  const isFair = known.length < 2 || marks.every((mark) => mark && mark === marks[0]);
  const best =
    isFair && known.length > 1 ? (kind.higherIsBetter ? Math.max : Math.min)(...known) : null;
  return { ...kind, values, isFair, best };
}

function isKnown({ values }) {
  return values.some(Number.isFinite);
}
