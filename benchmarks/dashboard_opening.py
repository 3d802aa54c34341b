"""How long the dashboard takes to open a job of a million steps, beside one of a thousand.

    python -m benchmarks.dashboard_opening [--steps 1000000] [--repeats 7]

The jobs' metrics are random numbers, stored as a worker on a GPU stores its own, and their index
lists a draw for every tenth step. A job is open once every chart on a screen of 1440 × 900 has been
painted. It needs Chromium on the path.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from bnode.client import Client
from bnode.posterior.storage.shards import Shard
from bnode.service.database import draws, jobs, metrics
from bnode.service.database.tables import State
from bnode.service.scheduling.admission import admit
from bnode.service.server import open_service
from bnode.service.settings import Settings
from bnode.spec.network.resolve import examine

BASELINE_STEPS = 1000
# As for the reference model, of whose draws a shard holds this many.
THIN, SHARD_DRAWS, DRAW_BYTES = 10, 42, 398_760
LEVELS = {
    "loss": 0.1,
    "step_size": 0.1,
    "grad_norm": 1,
    "nfe": 40,
    "rejected_steps": 2,
    "step_seconds": 7e-4,
    "host_rss_bytes": 2e9,
    "gpu_allocated_bytes": 1e8,
    "gpu_peak_bytes": 2e8,
    "gpu_reserved_bytes": 3e8,
    "gpu_process_bytes": 9e8,
}
# Resolves to the seconds since it set the address, or without one since the page was asked for.
OPEN = """async (address) => {
    const started = address ? performance.now() : 0;
    if (address) location.hash = address;
    const inSight = (plot) => plot.getBoundingClientRect().top < innerHeight;
    for (let plots = []; !plots.length || plots.some((plot) => !plot.querySelector(".js-line")); ) {
        await new Promise(requestAnimationFrame);
        plots = [...document.querySelectorAll(".plot")].filter(inSight);
    }
    await new Promise((painted) => setTimeout(painted));
    return (performance.now() - started) / 1000;
}"""


def write_job(home: Path, steps: int) -> str:
    service, random = open_service(Settings.from_environment(home)), np.random.default_rng(0)
    resolved = examine({"preset": "digits-sgld", "run": {"steps": steps}}, service.catalog.describe)
    with closing(service.database), service.database.writing() as session:
        job = jobs.submit(session, admit(resolved, service.hardware), "", None)
        columns = {name: x * random.lognormal(0, 0.1, (1, steps)) for name, x in LEVELS.items()}
        metrics.write(session, job.id, 1, columns)
        kept = range(THIN, steps + 1, THIN)
        for first in range(0, len(kept), SHARD_DRAWS):
            shard = list(kept[first : first + SHARD_DRAWS])
            draws.add_shard(session, job, Shard(first, shard, DRAW_BYTES * len(shard), "", 1, ""))
        job.step, job.device, job.engine = steps, "cuda:0", "fused"
        jobs.finish(session, job, State.SUCCEEDED)
    return job.id


@contextmanager
def serving(home: Path) -> Iterator[Client]:
    command = [sys.executable, "-P", "-m", "bnode.client", "serve", "--port", "0", "--home", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[2]
            with Client(url, Settings.from_environment(home).ensure_token()) as client:
                yield client
        finally:
            server.terminate()


def rest_on_the_list(page: Page) -> None:
    page.evaluate("location.hash = '#/'")
    page.get_by_role("table").wait_for()
    page.wait_for_timeout(300)


def time_openings(browser: Browser, link: str, job_id: str) -> dict[str, float]:
    address, seconds = f"#/jobs/{job_id}", {}
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.goto(link.replace("#/", address), wait_until="commit")
        seconds["first visit, empty cache"] = page.evaluate(OPEN)
        page.reload(wait_until="commit")
        seconds["reloading the page"] = page.evaluate(OPEN)
        rest_on_the_list(page)
        seconds["from the list of jobs"] = page.evaluate(OPEN, address)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        raise SystemExit("This needs chromium on the path (Debian: apt-get install chromium).")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        ids = [write_job(Path(folder), steps) for steps in (arguments.steps, BASELINE_STEPS)]
        browser = playwright.chromium.launch(executable_path=chromium)
        with serving(Path(folder)) as client:
            rounds = [
                [time_openings(browser, client.sign_in_link(), job_id) for job_id in ids]
                for _ in range(arguments.repeats)
            ]
    print(f"Medians of {arguments.repeats}, for {arguments.steps:,} and {BASELINE_STEPS:,} steps")
    for way in rounds[0][0]:
        long, short = ([each[place][way] for each in rounds] for place in (0, 1))
        median, baseline = statistics.median(long), statistics.median(short)
        spread = f"{min(long):.2f} to {max(long):.2f}"
        print(f"{way:<25} {median:.2f} s ({spread})  {baseline:.2f} s  × {median / baseline:.2f}")


if __name__ == "__main__":
    main()
