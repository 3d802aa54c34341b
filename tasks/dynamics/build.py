"""Puts a dynamics job's parts together, runs its chains, and reports on them."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib import metadata

import torch

from bnode.data.dynamics.observations import Measurements
from bnode.posterior.report.dynamics.schema import SeriesEvaluation
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.posterior.storage.shards import DamagedShardError, Shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store, StoreError
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.sampling import Nuts
from bnode.tasks.dynamics import checkpoints
from bnode.tasks.dynamics.loop import Loop
from bnode.tasks.dynamics.report import FINAL, LIVE, Budget, assess
from bnode.tasks.dynamics.sampling.chain import Chain
from bnode.tasks.dynamics.sampling.langevin_chain import LangevinChain
from bnode.tasks.dynamics.sampling.nuts_chain import NutsChain
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.starting.starts import find_starts
from bnode.tasks.dynamics.target import DynamicsModel
from bnode.tasks.dynamics.warning import lasting_warnings
from bnode.training.chains.interruption import BrokenOffError
from bnode.training.chains.pool import ChainPool
from bnode.training.checkpoints import Resumption
from bnode.training.checks.environment import describe_environment
from bnode.training.observer import Observer, Setup
from bnode.training.writing.pending import PendingShards

ENGINE_REASON = "a dynamics job's field, its Tsit5 and their adjoint are compiled for the CPU"
# The chains wait for a provisional report, so it takes at most a tenth of their time.
FIRST_REPORT_SECONDS, REST_FACTOR = 5.0, 10

logger = logging.getLogger(__name__)


def fit_series(
    spec: SeriesSpec,
    measurements: Measurements,
    store: Store,
    observer: Observer,
    earlier: Resumption,
    show: Callable[[SeriesEvaluation], None] | None = None,
) -> tuple[StoredDraws, SeriesEvaluation | None]:
    """The draws so far, and the final report unless the job was stopped.

    `show` is given provisional reports.
    """
    targets = [DynamicsModel(spec, measurements) for _ in range(spec.sampler.chains)]
    manifest = _manifest(targets, earlier.shards)
    quarantine = PendingShards(store, manifest, observer.shards_written, earlier)
    stored, report_due = StoredDraws(store, manifest, quarantine.announced), 0.0

    def report(done: int, budget: Budget) -> SeriesEvaluation:
        return assess(spec, measurements, stored, chains, done, budget, crew.check)

    def refresh(done: int) -> None:
        nonlocal report_due
        if show and stored.count and (started := time.monotonic()) >= report_due:
            # The final report will say if the store is at fault. Until then the chains go on.
            with suppress(BrokenOffError, DamagedShardError, StoreError):
                show(report(done, LIVE))
            report_due = started + max(
                FIRST_REPORT_SECONDS, REST_FACTOR * (time.monotonic() - started)
            )

    with closing(ChainPool(len(targets), observer.should_stop)) as crew, suppress(BrokenOffError):
        observer.started(_setup(spec, manifest, measurements, crew))
        if earlier.checkpoint:
            done, modes, snapshots = checkpoints.decode(earlier.checkpoint)
            chains = _chains(targets, modes)
            for chain, snapshot in zip(chains, snapshots, strict=True):
                chain.restore(snapshot)
        else:
            logger.info("Warm start. The first on a machine also compiles the kernels")
            done, (starts, modes) = 0, find_starts(targets, crew)
            chains = _chains(targets, modes)
            crew.each(lambda chain: chain.begin(starts[chain.number]), chains)
        report_due = time.monotonic() + FIRST_REPORT_SECONDS
        Loop(spec, chains, crew, quarantine, observer, refresh, done).run()
        crew.check()
        logger.info("Stored %d draws; scoring them", stored.count)
        evaluation = report(spec.run.steps, FINAL)
        for warning in lasting_warnings(evaluation.verdict, spec.run.steps):
            observer.warn(warning)
        return stored, evaluation
    return stored, None


def _manifest(targets: Sequence[DynamicsModel], shards: Sequence[Shard]) -> SeriesManifest:
    """A job's shards share one precision, so one that has shards in float32 keeps to that."""
    single = SeriesManifest(
        chains=len(targets),
        parameters={name: places.shape for name, places in targets[0].layout.places.items()},
        series=targets[0].measurements.courses,
        precision="float32",
    )
    if shards and shards[0].has_layout(single):
        return single
    return single.model_copy(update={"precision": "float64"})


def _chains(targets: Sequence[DynamicsModel], modes: Modes | None) -> list[Chain]:
    if isinstance(sampler := targets[0].spec.sampler, Nuts):
        return [NutsChain(target, n, modes, sampler) for n, target in enumerate(targets)]
    return [LangevinChain(target, n, modes, sampler) for n, target in enumerate(targets)]


def _setup(
    spec: SeriesSpec, manifest: SeriesManifest, data: Measurements, crew: ChainPool
) -> Setup:
    environment = describe_environment(torch.device("cpu")) | {
        "cpu_threads": crew.size,
        "numba": metadata.version("numba"),
        "scipy": metadata.version("scipy"),
        "seed": spec.run.seed,
        "dataset_sha256": data.sha256,
    }
    return Setup(spec, manifest, "numba", ENGINE_REASON, environment)
