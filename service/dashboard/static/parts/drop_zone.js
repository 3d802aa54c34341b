import { element, show } from "../core/dom.js";
import { notice } from "./states.js";

const NO_FOLDERS = "A folder cannot be dropped here: drop a zip of it, or the files in it.";

/** Takes files that are dropped on it or chosen through it, and gives them to `receive`. */
export function dropZone(invitation, hint, receive, attributes = {}) {
  function onchange({ target }) {
    show(refusal);
    if (target.files.length) receive([...target.files]);
    target.value = ""; // So that choosing the same file again is a change too.
  }

  function hover(event, over) {
    event.preventDefault();
    zone.classList.toggle("over", over);
  }

  function ondrop(event) {
    hover(event, false);
    const { files, items } = event.dataTransfer;
    const hasFolder = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    show(refusal, hasFolder && notice("bad", NO_FOLDERS));
    if (files.length && !hasFolder && !input.disabled) receive([...files]);
  }

  const input = element("input.unseen", { type: "file", multiple: true, onchange, ...attributes });
  const refusal = element("div");
  const zone = element(
    "label.drop-zone",
    {
      ondrop,
      ondragover: (event) => hover(event, true),
      ondragleave: (event) => hover(event, false),
    },
    input,
    element("strong", invitation),
    element("small", hint),
    refusal,
  );
  return zone;
}
