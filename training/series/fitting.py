"""Puts a dynamics job's parts together, runs its chains, and reports on them."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib import metadata

import torch

from bnode.data.series.observations import Measurements
from bnode.posterior.manifest import SeriesManifest
from bnode.posterior.report.evaluation import SeriesEvaluation
from bnode.posterior.shards import DamagedShardError
from bnode.posterior.stored_draws import StoredDraws
from bnode.posterior.stores import Store, StoreError
from bnode.solvers.series.program import Floats
from bnode.spec.series.job import Nuts, SeriesSpec
from bnode.training.checkpoints import Resumption
from bnode.training.environment import describe_environment
from bnode.training.interruption import BrokenOffError
from bnode.training.observer import Observer, Setup
from bnode.training.quarantine import Quarantine
from bnode.training.series import checkpoints
from bnode.training.series.chain import Chain, Stream, generator_of
from bnode.training.series.crew import Crew
from bnode.training.series.evaluation import FINAL, LIVE, Budget, assess
from bnode.training.series.langevin_chain import LangevinChain, find_step_size
from bnode.training.series.loop import Loop
from bnode.training.series.nuts_chain import NutsChain
from bnode.training.series.target import Target
from bnode.training.series.warm_start import WarmStart
from bnode.training.series.warning import lasting_warnings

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
    targets = [Target(spec, measurements) for _ in range(spec.sampler.chains)]
    manifest = SeriesManifest(
        chains=len(targets),
        parameters={name: places.shape for name, places in targets[0].layout.places.items()},
        series=measurements.courses,
    )
    quarantine = Quarantine(store, manifest, observer.shards_written, earlier)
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

    with closing(Crew(len(targets), observer.should_stop)) as crew, suppress(BrokenOffError):
        observer.started(_setup(spec, manifest, measurements, crew))
        modes = [] if earlier.checkpoint else _warm_start(targets, crew)
        if not isinstance(sampler := spec.sampler, Nuts) and sampler.lacks_step_size:
            sampler = sampler.with_step_size(find_step_size(sampler, targets[0], modes))
            spec = spec.model_copy(update={"sampler": sampler})
            observer.started(_setup(spec, manifest, measurements, crew))
        chains = [_chain(spec, target, number) for number, target in enumerate(targets)]
        for chain, mode in zip(chains, modes, strict=False):
            chain.begin(mode)
        done = checkpoints.restore(earlier.checkpoint, chains) if earlier.checkpoint else 0
        report_due = time.monotonic() + FIRST_REPORT_SECONDS
        Loop(spec, chains, crew, quarantine, observer, refresh, done).run()
        crew.check()
        logger.info("Stored %d draws; scoring them", stored.count)
        evaluation = report(spec.run.steps, FINAL)
        for warning in lasting_warnings(evaluation.verdict, spec.run.steps):
            observer.warn(warning)
        return stored, evaluation
    return stored, None


def _warm_start(targets: Sequence[Target], crew: Crew) -> list[Floats]:
    def position(number: int) -> Floats:
        generator = generator_of(targets[number].spec, number, Stream.WARM_START)
        return WarmStart(targets[number], generator, crew.check).position()

    logger.info("Warm start. The first on a machine also compiles the kernels")
    return crew.each(position, range(len(targets)))


def _chain(spec: SeriesSpec, target: Target, number: int) -> Chain:
    if isinstance(spec.sampler, Nuts):
        return NutsChain(target, number, spec.sampler)
    return LangevinChain(target, number, spec.sampler)


def _setup(spec: SeriesSpec, manifest: SeriesManifest, data: Measurements, crew: Crew) -> Setup:
    environment = describe_environment(torch.device("cpu")) | {
        "cpu_threads": crew.size,
        "numba": metadata.version("numba"),
        "scipy": metadata.version("scipy"),
        "seed": spec.run.seed,
        "dataset_sha256": data.sha256,
    }
    return Setup(spec, manifest, "numba", ENGINE_REASON, environment)
