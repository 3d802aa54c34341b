import { element } from "../core/dom.js";

/** Takes files that are dropped on it or chosen through it, and gives them to `receive`. */
export function dropZone(invitation, hint, receive, attributes = {}) {
  function onchange({ target }) {
    if (target.files.length) receive([...target.files]);
    target.value = ""; // So that choosing the same file again is a change too.
  }

  function hover(event, over) {
    event.preventDefault();
    zone.classList.toggle("over", over);
  }

  function ondrop(event) {
    hover(event, false);
    if (event.dataTransfer.files.length && !input.disabled) receive([...event.dataTransfer.files]);
  }

  const input = element("input.unseen", { type: "file", multiple: true, onchange, ...attributes });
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
  );
  return zone;
}
