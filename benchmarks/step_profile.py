"""Where the time of the reference model's step goes, kernel by kernel, with no server around it.

python -m benchmarks.step_profile [--device cpu]
"""

import argparse
import time
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.harness import REFERENCE_JOB
from benchmarks.speed.steps import WARM_STEPS
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.service.settings import Settings
from bnode.spec.network.resolve import resolve
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.launchers import EagerLauncher, GraphLauncher, Launcher
from bnode.training.checks.environment import open_device
from bnode.training.randomness import first_network

STEPS = 50
SHOWN = 12


def take(lockstep: GraphChains, launcher: Launcher, steps: int) -> None:
    last = lockstep.done + steps
    while (done := lockstep.done) < last:
        planned = range(done + 1, min(last, done + launcher.max_round_steps) + 1)
        lockstep.begin_round(planned)
        for _ in planned:
            launcher.launch()
        lockstep.look_ahead(range(planned.stop, planned.stop + launcher.max_round_steps))
        lockstep.end_round()
        launcher.settle(lockstep.done - done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = open_device(parser.parse_args().device)
    on_gpu, settings = device.type == "cuda", Settings.from_environment()
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    spec = resolve(REFERENCE_JOB | {"run": {"steps": 2 * WARM_STEPS}}, catalog.describe)
    splits = load_splits(spec.data, catalog)
    lockstep = GraphChains(spec, [first_network(spec, splits, 0).to(device)], splits.train)
    launcher = (GraphLauncher if on_gpu else EagerLauncher)(lockstep)

    take(lockstep, launcher, WARM_STEPS)
    started = time.perf_counter()
    take(lockstep, launcher, 5 * STEPS)
    print(f"{1e6 * (time.perf_counter() - started) / (5 * STEPS):9.0f} µs a step, unobserved")
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as seen:
        take(lockstep, launcher, STEPS)

    spent, launches = Counter[str](), Counter[str]()
    for event in seen.key_averages():
        own = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        name = "torch's own kernels" if on_gpu and "::" in event.key else event.key
        spent[name] += own / STEPS
        launches[name] += event.count / STEPS
    for name, microseconds in spent.most_common(SHOWN):
        print(f"{microseconds:9.0f} µs in {launches[name]:3.0f} × {name}")
    processor = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"{spent.total():9.0f} µs in all, on {processor}")


if __name__ == "__main__":
    main()
