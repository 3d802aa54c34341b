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
from bnode.tasks.network.build import first_model
from bnode.training.chains.group import ChainGroup
from bnode.training.chains.launchers import EagerLauncher, GraphLauncher
from bnode.training.checks.environment import open_device
from bnode.training.tuning.plan import SamplingPlan

STEPS = 50
SHOWN = 12


def take(group: ChainGroup, launcher: EagerLauncher, steps: int) -> None:
    last = group.done + steps
    while (done := group.done) < last:
        planned = range(done + 1, min(last, done + launcher.round_steps) + 1)
        group.begin_round(planned)
        for _ in planned:
            launcher.launch()
        group.look_ahead(range(planned.stop, planned.stop + launcher.round_steps))
        group.end_round()
        launcher.settle(group.done - done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = open_device(parser.parse_args().device)
    on_gpu, settings = device.type == "cuda", Settings.from_environment()
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    spec = resolve(REFERENCE_JOB | {"run": {"steps": 2 * WARM_STEPS}}, catalog.describe)
    splits = load_splits(spec.data, catalog)
    model = first_model(spec, splits, device)
    group = ChainGroup(SamplingPlan(spec, model, len(splits.train.labels)), [model], splits.train)
    launcher = (GraphLauncher if on_gpu else EagerLauncher)(group)

    take(group, launcher, WARM_STEPS)
    started = time.perf_counter()
    take(group, launcher, 5 * STEPS)
    print(f"{1e6 * (time.perf_counter() - started) / (5 * STEPS):9.0f} µs a step, unobserved")
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as seen:
        take(group, launcher, STEPS)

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
