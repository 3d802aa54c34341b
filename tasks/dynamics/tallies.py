"""The parts of a dynamics job's report that come from what its chains counted and measured."""

from collections.abc import Sequence

import numpy as np

from bnode.posterior.report.mixing import measure_temperature
from bnode.posterior.report.schema import KineticTemperature, Mode, Transitions
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.sampling import Nuts
from bnode.tasks.dynamics.sampling.chain import Chain
from bnode.tasks.dynamics.sampling.gauges import Gauges
from bnode.tasks.dynamics.sampling.langevin_chain import LangevinChain


def transitions(spec: SeriesSpec, chains: Sequence[Chain], done: int) -> Transitions:
    steps, exact = max(1, done - spec.run.burn_in), isinstance(spec.sampler, Nuts)

    def counts(name: str) -> list[int]:
        return [round(chain.totals[name]) for chain in chains]

    def means(name: str) -> list[float]:
        return [chain.totals[name] / steps for chain in chains]

    return Transitions(
        steps=steps,
        diverging=counts("diverging"),
        failed_solves=counts("failed_solves"),
        acceptance_rate=means("acceptance_rate") if exact else None,
        n_steps=means("n_steps") if exact else None,
        reached_max_depth=counts("reached_max_depth") if exact else None,
    )


def widenings(chains: Sequence[Chain]) -> list[float | None] | None:
    return [gauges.widening() for gauges in _gauges(chains)] or None


def kinetic_temperature(spec: SeriesSpec, chains: Sequence[Chain]) -> KineticTemperature | None:
    if isinstance(spec.sampler, Nuts):
        return None
    readings = np.array([gauges.kinetic_temperatures for gauges in _gauges(chains)])
    return measure_temperature(readings, spec.sampler.temperature)


def modes(chains: Sequence[Chain]) -> list[Mode]:
    found, target = chains[0].modes, chains[0].target
    if not (found and chains[0].visits.any()):
        return []
    shares = np.transpose([chain.visits / chain.visits.sum() for chain in chains])
    # A model with modes has no network, so its draws are in the order of its positions.
    shared = {name: int(at) for name, at in target.layout.places.items() if not at.shape}
    return [
        Mode(
            peak={name: values[at] for name, at in shared.items()},
            estimated_share=estimated,
            shares_of_draws=drawn.tolist(),
        )
        for values, estimated, drawn in zip(
            map(target.draw, found.peaks), found.shares, shares, strict=True
        )
    ]


def _gauges(chains: Sequence[Chain]) -> list[Gauges]:
    return [chain.gauges for chain in chains if isinstance(chain, LangevinChain)]
