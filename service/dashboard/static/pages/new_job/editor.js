// The spec as text. The server reads and checks it after every pause in typing.

import { go } from "../../core/address.js";
import { OfflineError, post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { ifAllowed, session } from "../../core/session.js";
import { card } from "../../parts/blocks.js";
import { codeEditor } from "../../parts/code_editor.js";
import { jobAddress } from "../../parts/job_labels.js";
import { loading, notice } from "../../parts/states.js";
import { estimates } from "./estimates.js";

const TYPING_PAUSE_MS = 400;

/** `onType` follows each edit by hand. `onChecked` gets the spec, and its validation if it has one. */
export function specEditor({ onType, onChecked, signal }) {
  const text = codeEditor("Spec", typed, signal);
  const submit = element("button.primary", { onclick: send, ...ifAllowed() }, "Submit job");
  const findings = element("div.stack", { "aria-live": "polite" }, loading("Checking"));
  const ask = (path, body, options) => post(path, JSON.stringify(body), { signal, ...options });
  let [timer, key, writing] = [];

  function typed() {
    writing = null;
    changed(TYPING_PAUSE_MS);
    onType();
  }

  function changed(pause) {
    // One for each text, so that a second try after a lost answer queues no second job.
    key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    submit.disabled = session.readOnly;
    clearTimeout(timer);
    timer = setTimeout(check, pause);
  }

  /** Resolves to `{document, lines}`, or to `{problem, line}` if the text is not YAML. */
  async function read() {
    await writing;
    return ask("specs/read", { text: text.read() });
  }

  /** Reads the text and posts it. Resolves to the reading, with the `answer` or the `error`. */
  async function attempt(path, options) {
    let reading = {};
    try {
      reading = await read();
      if (reading.problem) throw new Error(reading.problem);
      return { ...reading, answer: await ask(path, reading.document, options) };
    } catch (error) {
      return { ...reading, error };
    }
  }

  function refuse({ error, lines = {}, line }) {
    const mistakes = error.mistakes?.length
      ? error.mistakes.map((each) => ({ ...each, line: lineOf(each.field, lines) }))
      : [{ message: error.message, line }];
    text.mark(mistakes.filter((each) => each.line));
    show(
      findings,
      mistakes.map(({ field, message }) => notice("bad", message, field || null)),
    );
  }

  async function check() {
    const checked = key;
    const outcome = await attempt("jobs/validate");
    if (checked !== key || signal.aborted) return;
    submit.disabled =
      session.readOnly || Boolean(outcome.error && !(outcome.error instanceof OfflineError));
    if (outcome.error) refuse(outcome);
    else {
      text.mark([]);
      show(findings, estimates(outcome.answer));
    }
    onChecked(outcome.document, outcome.answer);
  }

  async function send() {
    await writing;
    if (!key) return;
    const outcome = await attempt("jobs", { headers: { "Idempotency-Key": key } });
    if (outcome.error) refuse(outcome);
    else go(jobAddress(outcome.answer));
  }

  function setText(latest) {
    text.write(latest);
    changed(0);
  }

  /** The text is not what the form says, so it is not to be checked or submitted. */
  function halt(error) {
    [key, submit.disabled] = [null, true];
    clearTimeout(timer);
    refuse({ error });
  }

  /** `spec` may be a promise. If the user types before it is written, their text stays. */
  function write(spec) {
    const mine = (writing = Promise.resolve(spec)
      .then((document) => ask("specs/write", document))
      .then((answer) => writing === mine && setText(answer.text))
      .catch((error) => writing === mine && !signal.aborted && halt(error)));
    return mine;
  }

  const header = element("header", element("h2", "What it would need"), submit);
  const outcome = element("section.card", header, findings);
  const input = card("Spec, in YAML or JSON", text.element);
  return { input, outcome, read, write, text: text.read, setText };
}

/** The line of that key, or of the nearest section around it that is written. */
function lineOf(field, lines) {
  const around = Object.keys(lines).filter((path) =>
    [".", "["].some((next) => `${field}.`.startsWith(path + next)),
  );
  return lines[around.at(-1)];
}
