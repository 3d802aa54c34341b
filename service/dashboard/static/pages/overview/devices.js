// Each device's memory, split by the jobs that hold it.

import { GREY, colour, faded } from "../../charts/colours.js";
import { element } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { bar, swatch } from "../../parts/blocks.js";
import { jobLink } from "../../parts/job_labels.js";

export function deviceCards(devices, running, activities) {
  const oldestFirst = running.toReversed();
  return devices.map((device) => {
    const isHost = device.id === "cpu";
    // A job on one of this machine's GPUs holds some of its memory too. A cluster tells no use.
    const holdsAll = isHost && device.memory_used_bytes !== null;
    const holders = oldestFirst
      .map((job, index) => ({
        job,
        colour: colour(index),
        size: activities.get(job.id)[isHost ? "hostBytes" : "gpuBytes"],
      }))
      .filter(({ job }) => holdsAll || job.device === device.id);
    return deviceCard(device, holders, devices.length === 1);
  });
}

function deviceCard(device, holders, isAlone) {
  const { memory_total_bytes: total, memory_used_bytes: used } = device;
  const ours = holders.reduce((sum, { size }) => sum + (size ?? 0), 0);
  const others = used > ours ? [{ colour: faded(GREY, 0.55), size: used - ours }] : [];
  const parts = [...holders, ...others];
  const segment = ({ job, colour, size }) => ({
    colour,
    share: (size ?? 0) / total,
    title: job?.name ?? "Other programs",
  });
  const entry = ({ job, colour, size }) =>
    element("li", swatch(colour), job ? jobLink(job) : "Other programs", element("b", bytes(size)));
  return element(
    "section.card.stack.device",
    element(
      "header",
      element("h2", device.id === "cpu" ? "Host memory" : device.id),
      element("small", device.name),
    ),
    element("p.headline", usage(used, total)),
    used !== null && bar(parts.map(segment)),
    element("ul.holders", parts.map(entry)),
    isAlone && element("small", "This server has no GPU, so jobs run on its CPU."),
  );
}

function usage(used, total) {
  if (total === null) return element("small", "It does not tell its memory.");
  if (used === null) return [bytes(total), element("small", " in each")];
  return [bytes(used), element("small", ` of ${bytes(total)} in use`)];
}
