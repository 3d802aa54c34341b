"""`bnode.sample`, from its arguments to a `Fit`."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from bnode.data.splits import Splits
from bnode.models.network.model import seeded_globally
from bnode.models.network.module_model import ModuleModel
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.network.schema import NetworkEvaluation
from bnode.posterior.report.schema import Status
from bnode.posterior.stores import LocalStore, Store
from bnode.spec.extension import extend
from bnode.spec.network.module import ModuleRequest, ModuleSpec
from bnode.spec.sampling import Mclmc, Nuts
from bnode.tasks.module.fit import Fit, Watcher
from bnode.tasks.module.preparing import prepare, read_request
from bnode.tasks.module.trial import private_copy
from bnode.tasks.network.build import describe_draws
from bnode.tasks.network.report import assess
from bnode.training.chains.chains import Chains
from bnode.training.chains.exact.building import exact_chains
from bnode.training.chains.graph import GraphChains
from bnode.training.checks.environment import open_device
from bnode.training.loop import run_chains
from bnode.training.stages import run_in_stages
from bnode.training.tuning.step_search import with_step_size

Section = Mapping[str, Any] | None


def sample(
    module: nn.Module,
    data: Any,
    *,
    likelihood: Section = None,
    prior: Section = None,
    sampler: Section = None,
    run: Section = None,
    batch_size: int = 128,
    validation: Any = None,
    progress: bool = True,
) -> Fit:
    """Samples the posterior of a module's weights, in this process.

    Every chain starts from the present weights, and moves those that require gradients. Each part
    of the module is called in the mode that it is in, and predictions are made in eval mode. The
    module itself, and torch's random generator, are left as they were.

    Args:
        module: Takes a batch of inputs. It returns logits shaped [example, class], one logit for
            each example, or the means of the targets.
        data: A pair (x, y) of tensors or arrays, or a `Dataset` of such pairs. All of it is fitted
            as it is, with no scaling.
        likelihood: As in a spec. By default integer labels are classes, and floats are values.
        prior: As in a spec.
        sampler: As in a spec. By default four chains of `baoa`, with a tuned step size.
        run: As in a spec. By default 4,000 steps, on the device that the module is on.
        batch_size: The examples in each step. A small data set is taken whole.
        validation: Held-out data in the form of `data`, for the report to score.
        progress: Whether to show a progress bar on standard error.

    Raises:
        ValueError: The module, the data or a setting cannot be used. The message says why.
        RuntimeError: A chain diverged, though its step size was halved three times.
    """
    started = time.monotonic()
    given = {"likelihood": likelihood, "prior": prior, "sampler": sampler, "run": run}
    request = read_request({key: it for key, it in given.items() if it is not None}, batch_size)
    with _on_device(module, request) as device, TemporaryDirectory(prefix="bnode-") as scratch:
        parts = {"data": data} | ({} if validation is None else {"validation": validation})
        spec, splits, first = prepare(private_copy(module, device), request, parts, Path(scratch))
        spec = with_step_size(spec, first, splits.train, check=lambda: None)
        folder = TemporaryDirectory(prefix="bnode-")
        with Watcher(spec, show=progress) as watcher:
            stages = _Stages(first, splits, LocalStore(Path(folder.name)), watcher)
            spec, report = run_in_stages(spec, stages.sample, stages.report, started)
    grave = report.verdict.status in (Status.POOR_FIT, Status.NOT_CONVERGED)
    watcher.warnings += [f"{report.verdict.summary} The report's findings say more."] * grave
    for message in watcher.warnings:
        warnings.warn(message, stacklevel=2)
    outcome = stages.stored, folder, report, watcher, stages.uses_cuda_graph
    return Fit(first.original, spec, *outcome, splits.train)


class _Stages:
    """Every chain starts from the weights of `first`, which itself serves only the reports."""

    def __init__(self, first: ModuleModel, splits: Splits, store: Store, watcher: Watcher) -> None:
        self._first, self._splits, self._store, self._watcher = first, splits, store, watcher

    def sample(self, spec: ModuleSpec, deadline: float) -> ModuleSpec:
        watcher, chains = self._watcher, self._chains(spec)
        watcher.follow(spec)
        manifest = describe_draws(spec, self._splits, self._first)
        given = manifest, self._store, watcher, watcher.earlier, deadline
        self.stored = run_chains(chains, spec, *given)
        self.uses_cuda_graph = isinstance(chains, GraphChains) and chains.uses_cuda_graph
        watcher.follow(spec := extend(spec, chains.done - spec.run.steps))
        watcher.describe("Checking the draws")
        self._inputs = watcher.with_history(chains.report_inputs(final=True))
        return spec

    def report(self, spec: ModuleSpec) -> NetworkEvaluation:
        return assess(spec, self._first, self._splits, ReportBuilder(self.stored, self._inputs))

    def _chains(self, spec: ModuleSpec) -> Chains:
        sampler, splits = spec.sampler, self._splits
        if isinstance(sampler, Mclmc | Nuts):
            model = self._first.copy()
            starts = model.position.repeat(sampler.chains, 1)
            return exact_chains(spec, model, starts, splits.train, self._watcher)
        models = [self._first.copy() for _ in range(sampler.chains)]
        return GraphChains(spec, models, splits, self._watcher)


@contextmanager
def _on_device(module: nn.Module, request: ModuleRequest) -> Iterator[torch.device]:
    """Gives the run its device and its global settings, and afterwards puts the caller's back."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"The first argument must be a torch.nn.Module, not {type(module)}.")
    name, cudnn = request.run.device, torch.backends.cudnn
    if name == "auto":
        name = str(next(module.parameters(), torch.empty(0)).device)
    if not name.startswith(("cpu", "cuda")):
        raise ValueError(
            f'bnode runs on CPUs and CUDA GPUs, not {name}: pass run={{"device": "cpu"}}.'
        )
    current = torch.cuda.current_device() if name != "cpu" and torch.cuda.is_available() else -1
    deterministic, device = cudnn.deterministic, open_device(name)
    cudnn.deterministic = request.run.deterministic
    try:
        with (
            seeded_globally(device, request.run.seed),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield device
    finally:
        cudnn.deterministic = deterministic
        if current >= 0:
            torch.cuda.set_device(current)
