import { element, show } from "../core/dom.js";
import { refreshSession, signIn } from "../core/session.js";
import { field } from "../parts/blocks.js";
import { notice, withCode } from "../parts/states.js";

const HOW =
  "Open the link that `bnode dashboard` prints, or paste a token: one from " +
  "`bnode token create`, or the owner's, which is in `~/.bnode/token` by default.";

export function signInPage({ refusal }) {
  document.title = "Sign in · bnode";
  const problem = element("div", refusal && notice("bad", refusal));
  const token = element("input", {
    type: "password",
    autocomplete: "current-password",
    "data-focus": true,
    required: true,
  });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const reason = await signIn(token.value.trim());
      if (reason) show(problem, notice("bad", reason));
      else await refreshSession();
    } catch (error) {
      show(problem, notice("bad", error.message));
    }
  }

  return [
    element(
      "form.card.stack.sign-in",
      { onsubmit },
      element("h1", "Sign in"),
      element("p.muted", withCode(HOW)),
      field("Token", token),
      problem,
      element("button.primary", { type: "submit" }, "Sign in"),
    ),
  ];
}
