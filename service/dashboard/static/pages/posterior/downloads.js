// The draws as files, with their sizes and the Python that opens them.

import { linkTo, OfflineError, request } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { bytes, counted } from "../../core/format.js";
import { code } from "../../parts/blocks.js";
import { notice } from "../../parts/states.js";

const FORMATS = [
  {
    suffix: "safetensors",
    purpose: "To predict with no server",
    python: (file) => `from bnode import posterior\n\ndraws = posterior.load("${file}")`,
  },
  {
    suffix: "npz",
    purpose: "Arrays of [chain, draw, ...]",
    python: (file) => `import numpy as np\n\ndraws = np.load("${file}")`,
  },
  {
    suffix: "nc",
    purpose: "For ArviZ",
    // Its likelihoods and predictions take a pass over the data, which only a download asks for.
    part: { observations: 0 },
    python: (file) => `import arviz as az\n\ndraws = az.from_netcdf("${file}")`,
  },
];
// The server lays a file out in order to tell its size, so a running job's is not asked often.
const MEASURE_EVERY_MS = 30_000;
const NEVER = { draws: 0, at: -Infinity };

export function downloadsSection({ path, signal }) {
  const section = element("div");
  const sizes = new Map();
  let [job, measured] = [null, NEVER];

  function tile({ suffix, purpose, python, part }) {
    const size = sizes.get(suffix);
    const file = size?.name ?? `draws.${suffix}`;
    const isMore = size?.draws < job.draws || Boolean(size && part);
    const words = size ? bytes(size.bytes) : "measuring…";
    const link = element(
      "a.button",
      { href: linkTo(`${path}/samples.${suffix}`), download: true },
      `.${suffix}`,
    );
    const label = element("div", element("b", isMore && "over ", words), element("small", purpose));
    return element("li.stack", element("div.row", link, label), code(python(file)));
  }

  function draw() {
    const csv = { href: linkTo(`${path}/metrics.csv`), download: true };
    const header = element(
      "header",
      element("h2", `Download ${counted(job.draws * job.spec.sampler.chains, "draw")}`),
      element("a", csv, "Every step's metrics, as CSV"),
    );
    const tiles = element("ul.downloads", FORMATS.map(tile));
    const problem = [...sizes.values()].find((size) => size.problem)?.problem;
    const content = [header, problem && notice("bad", problem), tiles];
    show(section, job.draws > 0 && element("section.card.stack", content));
  }

  async function measure({ suffix, part: query }) {
    const { draws } = job;
    try {
      // One byte, since the answer to a HEAD could not say why it failed.
      const options = { query, headers: { Range: "bytes=0-0" }, cache: "no-store", signal };
      const { headers } = await request("GET", `v1/${path}/samples.${suffix}`, options);
      const size = Number(headers.get("Content-Range").split("/")[1]);
      sizes.set(suffix, {
        draws,
        bytes: size,
        name: headers.get("Content-Disposition").split('"')[1],
      });
    } catch (error) {
      sizes.set(suffix, { problem: error.message });
      if (error instanceof OfflineError) measured = NEVER;
    }
    draw();
  }

  function update(latest) {
    job = latest;
    const isDue = job.state !== "running" || performance.now() - measured.at > MEASURE_EVERY_MS;
    if (job.draws !== measured.draws && isDue) {
      measured = { draws: job.draws, at: performance.now() };
      FORMATS.forEach(measure);
    }
    draw();
  }

  return { element: section, update };
}
