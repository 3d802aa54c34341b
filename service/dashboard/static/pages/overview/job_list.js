// The table of jobs, with its search, its pages, and the choice of jobs to compare.

import { go, rememberInAddress, withQuery } from "../../core/address.js";
import { element, show } from "../../core/dom.js";
import { count, duration, moment, number, phrase } from "../../core/format.js";
import { table } from "../../parts/blocks.js";
import { jobLink, progressBar, stateBadge, stepsOf } from "../../parts/job_labels.js";
import { empty, loading } from "../../parts/states.js";

const PAGE_SIZE = 20;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function jobList(query, refresh) {
  // The cursor of each page up to this one, since the API only pages forwards.
  let cursors = query.get("pages")?.split(",") ?? [];
  const chosen = new Set();

  function turnTo(pages) {
    cursors = pages;
    rememberInAddress({ search: search.value, state: state.value, pages: String(cursors) });
    refresh();
  }

  const search = element("input", {
    type: "search",
    placeholder: "Search names and ids",
    "aria-label": "Search jobs",
    maxlength: 200,
    value: query.get("search"),
    oninput: () => turnTo([]),
  });
  const option = (value) =>
    element("option", { value, selected: value === query.get("state") }, phrase(value));
  const state = element(
    "select",
    { "aria-label": "State", onchange: () => turnTo([]) },
    element("option", { value: "" }, "Any state"),
    STATES.map(option),
  );
  const onclick = () => go(withQuery("#/compare", { jobs: String([...chosen]) }));
  const compare = element("button", { disabled: true, onclick }, "Compare");
  const body = element("div", loading());

  function checkbox(job) {
    function onchange() {
      if (!chosen.delete(job.id)) chosen.add(job.id);
      compare.disabled = chosen.size < 2;
      compare.textContent = chosen.size ? `Compare ${chosen.size}` : "Compare";
    }
    const label = { "aria-label": `Choose ${job.name}` };
    return element("input", { type: "checkbox", checked: chosen.has(job.id), onchange, ...label });
  }

  function pager(next) {
    const button = (label, pages, disabled) =>
      element("button", { disabled, onclick: () => turnTo(pages) }, label);
    return element(
      "nav.row.end",
      { "aria-label": "Pages" },
      element("small", `Page ${cursors.length + 1}`),
      button("Newer", cursors.slice(0, -1), !cursors.length),
      button("Older", [...cursors, next], !next),
    );
  }

  function showPage({ items, next_cursor: next }, activities) {
    const columns = columnsOf(checkbox, (job) => activities.get(job.id) ?? {});
    const isFiltered = search.value || state.value || cursors.length;
    show(
      body,
      items.length ? table("Jobs", columns, items, (job) => job.id) : nothing(isFiltered),
      Boolean(next || cursors.length) && pager(next),
    );
  }

  const tools = element(
    "header",
    element("h2", "Jobs"),
    element("div.row", search, state, compare),
  );
  return {
    element: element("section.card.jobs", tools, body),
    query: () => ({
      search: search.value,
      state: state.value,
      cursor: cursors.at(-1),
      limit: PAGE_SIZE,
    }),
    show: showPage,
  };
}

function columnsOf(checkbox, activity) {
  const figure = (title, cell) => ({ title, cell, kind: "figure wide" });
  const progress = (job) => {
    const { secondsLeft } = activity(job);
    const left = secondsLeft && element("span.narrow", ` · ${duration(secondsLeft)} left`);
    return [progressBar(job), element("small", stepsOf(job), left)];
  };
  return [
    { title: element("span.unseen", "Choose"), cell: checkbox, kind: "tight" },
    { title: "Name", cell: (job) => [jobLink(job), element("small.id", job.id)], kind: "named" },
    { title: "State", cell: stateBadge },
    { title: "Progress", cell: progress, kind: "progress" },
    figure("Steps/s", (job) => number(activity(job).rate)),
    figure("Time left", (job) => duration(activity(job).secondsLeft)),
    figure("Draws", (job) => count(job.draws)),
    { title: "Data", cell: (job) => element("span.name", job.spec.data?.dataset), kind: "wide" },
    { title: "Device", cell: (job) => job.device ?? "–", kind: "wide" },
    figure("Submitted", (job) => moment(job.submitted_at)),
  ];
}

function nothing(isFiltered) {
  if (isFiltered) return empty("No job matches", "Try other words, or another state.");
  const link = element("a", { href: "#/new" }, "Start one here");
  return empty("No jobs yet", link, ", or run ", element("code", "bnode submit digits-sgld"), ".");
}
