// Controls that start from a value, and tell of each new one.

import { element } from "../core/dom.js";

/** Each option is `[value, label]`, or a text that is both. */
export function chooser(options, chosen, onChoose, attributes = {}) {
  const option = ([value, label = value]) =>
    element("option", { value, selected: value === chosen }, label);
  const onchange = ({ target }) => onChoose(target.value);
  return element(
    "select",
    { onchange, ...attributes },
    options.map((each) => option([each].flat())),
  );
}

export function textInput(value, onType, attributes = {}) {
  const oninput = ({ target }) => onType(target.value);
  return element("input", {
    value,
    oninput,
    spellcheck: "false",
    autocapitalize: "off",
    ...attributes,
  });
}

/** A number if the text is one. Otherwise the text, for the server to read or to refuse. */
export function numberOrText(text) {
  return text.trim() && Number.isFinite(Number(text)) ? Number(text) : text.trim();
}

export function checkbox(checked, onTick, attributes = {}) {
  const onchange = ({ target }) => onTick(target.checked);
  return element("input", { type: "checkbox", checked, onchange, ...attributes });
}
