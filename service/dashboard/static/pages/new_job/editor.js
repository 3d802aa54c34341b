// The spec as text. The server checks it after every pause in typing.

import { go } from "../../core/address.js";
import { ApiError, post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { compactJson, parseJson } from "../../core/json.js";
import { ifAllowed, session } from "../../core/session.js";
import { card } from "../../parts/blocks.js";
import { jobAddress } from "../../parts/job_labels.js";
import { loading, notice } from "../../parts/states.js";
import { estimates } from "./estimates.js";

const TYPING_PAUSE_MS = 400;

export function specEditor(signal) {
  const text = element("textarea", {
    "aria-label": "Spec",
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    oninput: () => edited(TYPING_PAUSE_MS),
  });
  const submit = element("button.primary", { onclick: send, ...ifAllowed() }, "Submit job");
  const findings = element("div.stack", { "aria-live": "polite" }, loading("Checking"));
  let [timer, key] = [];

  function edited(pause) {
    // One for each text, so that a second try after a lost answer queues no second job.
    key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    clearTimeout(timer);
    timer = setTimeout(check, pause);
  }

  async function check() {
    const checked = key;
    const outcome = await post("jobs/validate", text.value, { signal }).catch((error) => error);
    if (checked !== key || signal.aborted) return;
    show(findings, outcome instanceof Error ? mistakes(outcome) : estimates(outcome));
    submit.disabled = session.readOnly || outcome instanceof ApiError;
  }

  async function send() {
    try {
      go(jobAddress(await post("jobs", text.value, { headers: { "Idempotency-Key": key } })));
    } catch (error) {
      show(findings, mistakes(error));
    }
  }

  /** Null while the text is not JSON. */
  function read() {
    try {
      return parseJson(text.value);
    } catch {
      return null;
    }
  }

  function write(spec) {
    text.value = compactJson(spec);
    edited(0);
  }

  const header = element("header", element("h2", "What it would need"), submit);
  const outcome = element("section.card.sticky", header, findings);
  const onInput = (listener) => text.addEventListener("input", listener);
  return { input: card("Spec, in JSON", text), outcome, read, write, onInput };
}

function mistakes(error) {
  if (!error.mistakes?.length) return notice("bad", error.message);
  return error.mistakes.map(({ field, message }) => notice("bad", message, field || null));
}
