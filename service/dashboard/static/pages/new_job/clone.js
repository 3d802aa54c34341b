// A job's spec as something to edit. It is resolved, so what the server worked out reads as given.

import { post } from "../../core/api.js";
import { notice } from "../../parts/states.js";

/**
 * The job's spec, less the keys of `run` that would not follow a change of its length. A key is
 * left out only if the server works out the same value again, so the copy is still the same job.
 */
export async function cloneSpec({ spec }, signal) {
  const without = (keys) => ({
    ...spec,
    run: Object.fromEntries(Object.entries(spec.run).filter(([key]) => !keys.includes(key))),
  });
  let keys = [...(spec.run.epochs ? ["steps"] : []), "burn_in", "thin"];
  // One default may depend on another key's absence, so a shorter list is asked about anew.
  while (keys.length) {
    const asked = post("jobs/validate", JSON.stringify(without(keys)), { signal });
    // If the server refuses it, the editor's own check will say why.
    const run = (await asked.catch(() => null))?.spec.run;
    if (!run) break;
    const differing = keys.find((key) => run[key] !== spec.run[key]);
    if (!differing) return without(keys);
    keys = keys.filter((key) => key !== differing);
  }
  return spec;
}

/** What in a copy, as it now stands, will not follow an edit. */
export function cloneNotices({ task, run, sampler }) {
  const fixed = [
    run?.burn_in != null && "`run.burn_in`",
    run?.thin != null && "`run.thin`",
    sampler?.step_size?.steps != null && "`sampler.step_size.steps`",
  ].filter(Boolean);
  const overridden = Object.entries({ run, "sampler.warm_start": sampler?.warm_start })
    .filter(([, length]) => length?.epochs && length.steps)
    .map(([key]) => `\`${key}.epochs\` is ignored until you remove \`${key}.steps\`.`);
  const ofLength =
    `A change of length leaves ${new Intl.ListFormat("en").format(fixed)} as written. ` +
    "Remove a key to have it worked out anew.";
  const ofData =
    "The priors and scales that the original left out were worked out from its data, and are " +
    "now written here. For other data, remove them: each state's `scale`, its `initial` and " +
    "its noise's `scale` unless you chose those, and each network's `input_mean`, " +
    "`input_scale` and `output_scale`.";
  return [
    overridden.map((message) => notice("doubt", message)),
    fixed.length > 0 && notice("plain", ofLength),
    task === "dynamics" && notice("plain", ofData),
  ];
}
