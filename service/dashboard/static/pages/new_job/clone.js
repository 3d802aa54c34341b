// A job's spec as something to edit. It is resolved, so what the server worked out reads as given.

import { post } from "../../core/api.js";
import { notice } from "../../parts/states.js";

const NETWORK_SCALES = ["input_mean", "input_scale", "output_scale"];

/**
 * The job's spec, less the keys that would not follow a change of its length or its data. A key is
 * left out only if the server works out the same value again, so the copy is still the same job.
 */
export async function cloneSpec(job, signal) {
  const spec = job.spec.sweep ? without(job.spec, ["sweep"]) : job.spec;
  const ofLength = [...(spec.run.epochs ? ["steps"] : []), "burn_in", "thin"];
  const whole = (await asNeuralOde(spec, signal)) ?? spec;
  let paths = [...pathsOfData(whole), ...ofLength.map((key) => ["run", key])];
  // One default may depend on another key's absence, so a shorter list is asked about anew.
  while (paths.length) {
    const shorter = paths.reduce(without, whole);
    const answer = await validate(shorter, signal);
    const needed = paths.find((path) =>
      answer.spec ? textAt(answer.spec, path) !== textAt(spec, path) : blames(answer, path),
    );
    // If the server refuses it for another reason, the editor's own check will say why.
    if (!needed) return answer.spec ? shorter : whole;
    paths = paths.filter((path) => path !== needed);
  }
  return whole;
}

/** The spec without its states, if they are the default ones, whose rates hold numbers of the data. */
async function asNeuralOde(spec, signal) {
  if (spec.task !== "dynamics" || !spec.model.networks?.field) return null;
  const { states, ...model } = spec.model;
  const hidden = Object.values(states).filter((state) => state.latent).length;
  const bare = { ...spec, model: { ...model, hidden_states: hidden } };
  const answer = await validate(bare, signal);
  return textAt(answer.spec, ["model"]) === textAt(spec, ["model"]) ? bare : null;
}

/** The server's answer, or its refusal. */
function validate(spec, signal) {
  return post("jobs/validate", JSON.stringify(spec), { signal }).catch((error) => error);
}

/** The keys of a dynamics job whose defaults come from its data. Later ones depend on earlier. */
function pathsOfData(spec) {
  if (spec.task !== "dynamics") return [];
  const roles = ["series", "variable"].filter((key) => spec.data[key] === null);
  return [
    ...[...roles, "doses", "censored"].map((key) => ["data", key]),
    ...pathsOfPriors(spec),
    ...["rtol", "max_steps"].map((key) => ["model", "solver", key]),
  ];
}

/** Those of the spec's priors and scales that can have a default. The user may be halfway in it. */
function pathsOfPriors(spec) {
  const ofStates = Object.entries(spec.model?.states ?? {}).flatMap(([name, state]) => {
    const observed = spec.data?.observe?.[name] && state?.initial?.type === "normal";
    const keys = [["scale"], ["noise", "scale"], ...(observed ? [["initial"]] : [])];
    return keys.map((key) => ["model", "states", name, ...key]);
  });
  const quantities = Object.keys(spec.model?.quantities ?? {});
  const ofQuantities = quantities.map((name) => ["model", "quantities", name, "noise", "scale"]);
  const ofNetworks = Object.keys(spec.model?.networks ?? {}).flatMap((name) =>
    NETWORK_SCALES.map((key) => ["model", "networks", name, key]),
  );
  return [...ofStates, ...ofQuantities, ...ofNetworks].filter(
    (path) => textAt(spec, path) !== "null",
  );
}

function textAt(spec, path) {
  return JSON.stringify(path.reduce((part, key) => part?.[key], spec) ?? null);
}

function without(part, [key, ...rest]) {
  const { [key]: inner, ...others } = part;
  return rest.length ? { ...part, [key]: without(inner, rest) } : others;
}

/** Whether a refusal names that key, or the section that holds it. */
function blames({ mistakes = [] }, path) {
  return mistakes.some(({ field }) => `${path.join(".")}.`.startsWith(`${field}.`));
}

/** What in a copy, as it now stands, will not follow an edit. */
export function cloneNotices(spec) {
  const { run, sampler } = spec;
  const listed = (keys) => new Intl.ListFormat("en").format(keys);
  const fixed = [
    run?.burn_in != null && "`run.burn_in`",
    run?.thin != null && "`run.thin`",
    sampler?.step_size?.steps != null && "`sampler.step_size.steps`",
  ].filter(Boolean);
  const overridden = Object.entries({ run, "sampler.warm_start": sampler?.warm_start })
    .filter(([, length]) => length?.epochs && length.steps)
    .map(([key]) => `\`${key}.epochs\` is ignored until you remove \`${key}.steps\`.`);
  const ofLength =
    `A change of length leaves ${listed(fixed)} as written. ` +
    "Remove a key to have it worked out anew.";
  const kept = pathsOfPriors(spec).map((path) => `\`${path.join(".")}\``);
  const ofData =
    `A change of data leaves ${listed(kept)} as written. ` +
    "Remove a key to have it worked out from the data.";
  return [
    overridden.map((message) => notice("doubt", message)),
    fixed.length > 0 && notice("plain", ofLength),
    kept.length > 0 && notice("plain", ofData),
  ];
}
