// What a page shows in place of, or above, its content.

import { element } from "../core/dom.js";

export function loading(words = "Loading") {
  return element("p.loading", { role: "status" }, `${words}…`);
}

export function empty(title, ...explanation) {
  return element("div.empty", element("h3", title), element("p", explanation));
}

/** `tone` is good, doubt, bad or plain. */
export function notice(tone, message, title) {
  return element(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : null },
    title && element("strong", title),
    element("p", withCode(message)),
  );
}

/** The server's messages put commands between backticks. */
export function withCode(message) {
  return message
    .split(/`([^`]*)`/)
    .map((part, index) => (index % 2 ? element("code", part) : part));
}
