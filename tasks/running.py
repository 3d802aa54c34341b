"""Takes a job of any kind from its data to its draws, and from those to its final report."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.inputs import ReportInputs, stop_check
from bnode.posterior.report.schema import Evaluation
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store
from bnode.spec.job import BaseSpec
from bnode.tasks.registry import task_of
from bnode.training.checks.environment import describe_environment
from bnode.training.loop import Resumption, run_chains
from bnode.training.observer import Observer


class Sampled(NamedTuple):
    stored: StoredDraws
    inputs: ReportInputs


def draw_samples(
    spec: BaseSpec,
    data: Any,
    device: torch.device,
    store: Store,
    observer: Observer,
    earlier: Resumption,
) -> Sampled:
    """Runs the job to its last step. `data` is what its task's `load` gave.

    It raises a StoppedError if the observer asks it to stop, and a JobError if it fails.
    """
    setup, chains = task_of(spec).build(spec, data, device, observer, earlier.shards)
    usual = describe_environment(device) | {"seed": spec.run.seed, "dataset_sha256": None}
    observer.started(replace(setup, environment=usual | setup.environment))
    stored = run_chains(chains, setup.spec, setup.manifest, store, observer, earlier)
    return Sampled(stored, chains.report_inputs(final=True))


def final_report(
    spec: BaseSpec, data: Any, device: torch.device, sampled: Sampled, observer: Observer
) -> Evaluation:
    """The observer is warned of the report's gravest findings, or may stop it."""
    task, builder = task_of(spec), ReportBuilder(*sampled, check=stop_check(observer.should_stop))
    evaluation = task.report(spec, data, device, builder)
    for warning in task.warnings(evaluation.verdict, spec.run.steps):
        observer.warn(warning)
    return evaluation
