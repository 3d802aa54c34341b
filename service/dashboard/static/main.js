// Shows the page that the address names, to a browser that is signed in.

import { loadPlotly } from "./charts/plotly.js";
import { currentPlace, rememberInAddress } from "./core/address.js";
import { element } from "./core/dom.js";
import { poll } from "./core/polling.js";
import { refreshSession, session, signIn, signOut } from "./core/session.js";
import { offerThemes } from "./core/theme.js";
import { comparePage } from "./pages/compare/page.js";
import { jobPage } from "./pages/job/page.js";
import { newJobPage } from "./pages/new_job/page.js";
import { overviewPage } from "./pages/overview/page.js";
import { signInPage } from "./pages/sign_in.js";
import { empty, loading, notice } from "./parts/states.js";

// A page takes `{parts, query, signal}` and returns its nodes. The signal aborts when it is left.
const PAGES = new Map([
  ["", overviewPage],
  ["jobs", jobPage],
  ["compare", comparePage],
  ["new", newJobPage],
]);

const main = document.getElementById("page");
let visit = new AbortController();

function missingPage() {
  return [empty("There is no such page", element("a", { href: "#/" }, "Go to the jobs"))];
}

function showPage(refusal) {
  visit.abort();
  visit = new AbortController();
  const { section, parts, query } = currentPlace();
  const page = session.signedIn ? (PAGES.get(section) ?? missingPage) : signInPage;
  document.title = "bnode";
  showMasthead(section === "jobs" ? "" : section);
  main.replaceChildren(...page({ parts, query, signal: visit.signal, refusal }));
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
  window.scrollTo(0, 0);
}

function showMasthead(section) {
  document.getElementById("sections").hidden = !session.signedIn;
  document.getElementById("sign-out").hidden = !session.signedIn;
  document.getElementById("read-only").hidden = !session.readOnly;
  for (const link of document.querySelectorAll("#sections a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
}

/** Uses up the key of a sign-in link, if the address has one. Resolves to why it was refused. */
async function followLink() {
  const key = currentPlace().query.get("key");
  const refusal = key ? await signIn(key) : null;
  if (key) rememberInAddress({ key: null });
  return refusal;
}

function start() {
  const starting = new AbortController();
  const problem = element("div");
  main.replaceChildren(problem, loading());
  poll(starting.signal, problem, async () => {
    const refusal = await followLink();
    await refreshSession();
    starting.abort();
    showPage(refusal);
    session.onChange = showPage;
    window.onhashchange = () => (currentPlace().query.has("key") ? start() : showPage());
    // Now, while the reader looks at the page, and not once a chart is wanted.
    loadPlotly().catch((error) => main.prepend(notice("bad", error.message)));
  });
}

offerThemes(document.getElementById("theme"));
document.getElementById("sign-out").onclick = () =>
  signOut().catch((error) => main.prepend(notice("bad", error.message)));
start();
