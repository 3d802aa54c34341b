"""Where the time of a step goes, kernel by kernel, with no server around it.

python -m benchmarks.step_profile [CASE ...] [--device cpu]
"""

import argparse
import time
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.harness import REFERENCE_JOB, Bench, open_bench
from benchmarks.speed.cases import CASES, Case
from benchmarks.speed.steps import upload_tinted
from bnode.data.splits import load_splits
from bnode.spec.document import merge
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
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    device = open_device(options.device)
    with open_bench(options.device) as bench:
        for name in options.cases or ["reference"]:
            print(f"\n{name}")
            print_profile(bench, CASES[name], device)


def print_profile(bench: Bench, case: Case, device: torch.device) -> None:
    if case.is_tinted:
        upload_tinted(bench)
    on_gpu, catalog = device.type == "cuda", bench.catalog
    job = merge(REFERENCE_JOB | {"run": {"steps": case.warm_steps + 10 * STEPS}}, case.changes)
    spec = resolve(job, catalog.describe)
    torch.backends.cudnn.deterministic = spec.run.deterministic
    splits = load_splits(spec.data, catalog)
    models = [first_model(spec, splits, device, chain) for chain in range(spec.sampler.chains)]
    plan = SamplingPlan(spec, models[0], len(splits.train.labels))
    group = ChainGroup(plan, models, splits.train)
    launcher = (GraphLauncher if on_gpu else EagerLauncher)(group)

    take(group, launcher, case.warm_steps)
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
        print(f"{microseconds:9.0f} µs in {launches[name]:3.0f} × {name[:80]}")
    processor = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"{spent.total():9.0f} µs in all, on {processor}")


if __name__ == "__main__":
    main()
