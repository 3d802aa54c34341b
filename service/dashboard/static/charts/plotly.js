// Loads Plotly, once, from the server's own copy.

import { OfflineError } from "../core/api.js";
import { element } from "../core/dom.js";

const LABEL_CHARACTERS = 44;

let loaded;

export function loadPlotly() {
  loaded ??= new Promise((resolve, reject) => {
    const { head } = document;
    // The bundle appends a style sheet for its maps, which the content security policy would
    // refuse with an error. The sheets that its charts need start empty.
    head.appendChild = (node) => node.textContent || head.append(node);
    const script = element("script", { src: import.meta.resolve("../plotly.min.js") });
    script.onload = () => {
      delete head.appendChild;
      resolve(window.Plotly);
    };
    script.onerror = () => {
      loaded = undefined;
      reject(new OfflineError());
    };
    head.append(script);
  });
  return loaded;
}

/** Plotly reads tags and entities in every label, and fills in what is like %{this}. */
export function plainLabel(text) {
  const characters = [...text];
  const cut = characters.length > LABEL_CHARACTERS ? "…" : "";
  return (characters.slice(0, LABEL_CHARACTERS).join("") + cut).replace(
    /[&<>%]/g,
    (character) => `&#${character.codePointAt(0)};`,
  );
}
