import { element, show } from "../core/dom.js";
import { notice } from "./states.js";

/** Asks before `act`. It stays open, with the server's reason, if that fails. */
export function confirmAction({ title, content, verb, tone = "primary", act }) {
  const problem = element("div");
  const submit = element(`button.${tone}`, { type: "submit" }, verb);
  const back = element("button", { type: "button", onclick: () => dialog.close() }, "Go back");

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      show(problem, notice("bad", error.message));
      submit.disabled = false;
    }
  }

  const buttons = element("div.row.end", back, submit);
  const form = element("form.stack", { onsubmit }, element("h2", title), content, problem, buttons);
  const dialog = element("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.getElementById("page").append(dialog);
  dialog.showModal();
}
