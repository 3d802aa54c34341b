"""Takes a job of any kind from its data to its draws, and from those to its final report."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.inputs import ReportInputs, stop_check
from bnode.posterior.report.schema import Evaluation
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store
from bnode.spec.extension import extend
from bnode.spec.job import BaseSpec
from bnode.tasks.registry import task_of
from bnode.training.checks.environment import describe_environment
from bnode.training.loop import Resumption, run_chains
from bnode.training.observer import Observer
from bnode.training.stages import run_in_stages


class Sampled(NamedTuple):
    stored: StoredDraws
    inputs: ReportInputs
    spec: BaseSpec
    """That of the steps that were taken, which a deadline may have cut short."""


def draw_samples(
    spec: BaseSpec,
    data: Any,
    device: torch.device,
    store: Store,
    observer: Observer,
    earlier: Resumption,
    deadline: float = math.inf,
) -> Sampled:
    """Runs the job to its last step, or to a deadline. `data` is what its task's `load` gave.

    It raises a StoppedError if the observer asks it to stop, and a JobError if it fails.
    """
    setup, chains = task_of(spec).build(spec, data, device, observer, earlier.shards)
    usual = describe_environment(device) | {"seed": spec.run.seed, "dataset_sha256": None}
    observer.started(setup := replace(setup, environment=usual | setup.environment))
    spec = setup.spec
    stored = run_chains(chains, spec, setup.manifest, store, observer, earlier, deadline)
    if chains.done < spec.run.steps:
        spec = extend(spec, chains.done - spec.run.steps)
        observer.started(replace(setup, spec=spec))
    return Sampled(stored, chains.report_inputs(final=True), spec)


def run_job(
    spec: BaseSpec,
    data: Any,
    device: torch.device,
    sample: Callable[[BaseSpec, float], Sampled],
    observer: Observer,
    started: float,
) -> tuple[Sampled, Evaluation]:
    """Samples and reports, again and again if the spec has `run.until`. The observer may stop it.

    `sample` calls `draw_samples` with a spec and a deadline, to go on from its last checkpoint.
    `started` is the `time.monotonic()` from which `run.max_seconds` count.
    """
    task, check, stages = task_of(spec), stop_check(observer.should_stop), list[Sampled]()

    def stage(spec: BaseSpec, deadline: float) -> BaseSpec:
        stages[:] = [sample(spec, deadline)]
        return stages[0].spec

    def report(spec: BaseSpec) -> Evaluation:
        builder = ReportBuilder(stages[0].stored, stages[0].inputs, check=check)
        return task.report(spec, data, device, builder)

    spec, evaluation = run_in_stages(spec, stage, report, started)
    for warning in task.warnings(evaluation.verdict, spec.run.steps):
        observer.warn(warning)
    return stages[0], evaluation
