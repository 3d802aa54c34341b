// A text area for YAML, with line numbers and marks. It is Ace, which the server has a copy of.

import { OfflineError } from "../core/api.js";
import { element } from "../core/dom.js";

const addressOf = (file) => import.meta.resolve(`../ace/${file}`);
let loaded;

export function loadCodeEditor() {
  const load = (node) =>
    new Promise((resolve, reject) => {
      [node.onload, node.onerror] = [resolve, () => reject(new OfflineError())];
      document.head.prepend(node); // Before the dashboard's own styles, which then win.
    });
  loaded ??= (async () => {
    await load(element("link", { rel: "stylesheet", href: addressOf("css/ace.css") }));
    await load(element("script", { src: addressOf("ace.js") }));
    window.ace.config.set("useStrictCSP", true);
    await load(element("script", { src: addressOf("mode-yaml.js") }));
  })();
  return loaded.catch((error) => {
    loaded = undefined;
    throw error;
  });
}

/** Call `loadCodeEditor` first. `onType` is told of every change that `write` did not make. */
export function codeEditor(label, onType, signal) {
  const box = element("div.editor");
  const ace = window.ace.edit(box, {
    theme: { cssClass: "ace-bnode" }, // Its colours are in controls.css.
    tabSize: 2,
    wrap: true,
    minLines: 12,
    maxLines: 40,
    showPrintMargin: false,
    showFoldWidgets: false,
    behavioursEnabled: false,
    enableKeyboardAccessibility: true,
    textInputAriaLabel: label,
  });
  ace.session.setUseWorker(false);
  ace.session.setMode("ace/mode/yaml");
  let [isWriting, markers] = [false, []];
  ace.on("change", () => isWriting || onType());
  signal.addEventListener("abort", () => ace.destroy());

  function write(text) {
    isWriting = true;
    ace.setValue(text, -1);
    isWriting = false;
  }

  /** Each mistake is `{line, message}`, and lines count from 1. */
  function mark(mistakes) {
    const rows = mistakes.map(({ line, message }) => ({ row: line - 1, text: message }));
    markers.forEach((marker) => ace.session.removeMarker(marker));
    markers = rows.map(({ row }) =>
      ace.session.addMarker(new window.ace.Range(row, 0, row, 1), "mistake", "fullLine"),
    );
    ace.session.setAnnotations(rows.map((row) => ({ ...row, type: "error" })));
  }

  return { element: box, read: () => ace.getValue(), write, mark };
}
