"""Effective draws a second, beside blackjax with diffrax on the same device.

Both are timed over their sampling alone, and their draws go through the same estimator.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from safetensors.numpy import load_file

from benchmarks.dynamics.fitting import prepare
from benchmarks.harness import Bench, Document
from benchmarks.targets.jobs import Finished, finish
from bnode.client.spec_file import read_spec
from bnode.data.dynamics.table import SYSTEMS, Floats, simulate
from bnode.models.dynamics.model import DynamicsModel
from bnode.spec.document import merge
from bnode.spec.dynamics.job import SeriesSpec

THEOPHYLLINE = Path(__file__).parents[2] / "examples" / "theophylline.yaml"
CHAINS, MOVES, BURN_IN, DRAWS = 256, 16, 250, 120
SUBJECTS, SAMPLES = 1000, np.array([0.25, 0.5, 1, 2, 4, 7, 12, 24])
DOSE, TYPICAL, SPREADS, NOISE = 320, (1.5, 2.7, 32), (0.5, 0.25, 0.15), 0.5
# The most time for the peer's NUTS. Its MCLMC takes as many steps as bnode's.
PEER_SECONDS = 45
# The peer's first step size among the spiral's weights. It tunes its own from there.
FIRST_SIZE = 0.05
# Without these, XLA launches each operation of a solver's step from the host.
XLA_FLAGS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUSTOM_CALL,WHILE,CONDITIONAL,"
    "DYNAMIC_SLICE_FUSION --xla_gpu_graph_min_graph_size=1"
)

Row = tuple[str, str, str]


def chains(bench: Bench, _folder: Path, run: Document) -> Iterator[Row]:
    """The ESS is that of the worst tenth of the predicted states.

    With so many chains it grows far more slowly than their length, so both have the same.
    """
    length = {"seed": run["seed"], "steps": BURN_IN + DRAWS, "burn_in": BURN_IN}
    document = {"preset": "spiral", "sampler": {"chains": CHAINS, "substeps": MOVES}, "run": length}
    done, draws = _finish(bench, document)
    model = DynamicsModel(*prepare(document, simulate(SYSTEMS["spiral"])))
    values = np.empty((CHAINS, DRAWS, model.layout.size))
    for name, places in model.layout.places.items():
        values[..., places] = draws[name]

    def ess(positions: Floats) -> float:
        def predicted(position: Floats) -> Floats:
            model(position)
            return model.problem.observations["mean"][2:].copy()  # The first state is given.

        states = np.apply_along_axis(predicted, 2, positions)
        return float(np.quantile(_ess(states), 0.1))

    ours = np.apply_along_axis(model.position, 2, values)
    (peers, peer_chains), seen = _peers(bench), model.measurements.fitted
    observed = seen.times[::2], seen.values.reshape(-1, 2)
    density = peers.spiral_density(model.spec.model, model.layout, *observed)
    tuning = FIRST_SIZE, MOVES, model.spec.sampler.energy_error
    theirs, seconds = peer_chains.mclmc(density, ours[:, -1], *tuning, DRAWS)
    peer = f"MCLMC, {theirs.shape[1]} steps", ess(theirs), seconds
    yield from _rows(f"{CHAINS} chains of `spiral`", done, ess(ours), *peer)


def population(bench: Bench, _folder: Path, run: Document) -> Iterator[Row]:
    """The ESS is the least of the typical values', the spreads' and the noise's."""
    seen = _upload_subjects(bench)
    changes = {"data": {"dataset": "subjects"}, "run": {"seed": run["seed"], "steps": 500}}
    done, draws = _finish(bench, merge(read_spec(str(THEOPHYLLINE)), changes))
    spec = SeriesSpec.model_validate(done.job["spec"])
    ours = {
        site: np.stack([draws[name + ending] for name in spec.model.parameters], axis=-1)
        for site, ending in (("typical", ""), ("spread", ".spread"), ("own", ".series"))
    }
    ours["noise"] = draws["conc.noise"]

    def ess(sites: dict[str, Floats]) -> float:
        return float(_ess(np.dstack([sites[it] for it in ("typical", "spread", "noise")])).min())

    peers, peer_chains = _peers(bench)
    data = np.full(SUBJECTS, float(DOSE)), np.tile(SAMPLES, (SUBJECTS, 1)), seen
    model = peers.theophylline_model(spec, *data, centred=True)
    theirs, seconds = peer_chains.nuts(model, ours, ours["noise"].shape[1], PEER_SECONDS)
    peer = f"NUTS, {theirs['noise'].shape[1]} steps", ess(theirs), seconds
    yield from _rows(f"{SUBJECTS:,} subjects", done, ess(ours), *peer)


def _upload_subjects(bench: Bench) -> Floats:
    """Each takes one oral dose. It returns their concentrations, shaped [subject, sample]."""
    generator = np.random.default_rng(0)
    own = TYPICAL * np.exp(SPREADS * generator.normal(size=(SUBJECTS, 3)))
    ka, clearance, volume = own.T[..., None]
    k = clearance / volume
    levels = DOSE / volume * ka / (ka - k) * (np.exp(-k * SAMPLES) - np.exp(-ka * SAMPLES))
    seen = levels + generator.normal(0, NOISE, levels.shape)
    table = {
        "ID": np.arange(SUBJECTS).repeat(1 + len(SAMPLES)),
        "TIME": np.tile([0, *SAMPLES], SUBJECTS),
        "AMT": np.tile([DOSE, *0 * SAMPLES], SUBJECTS),
        "DV": np.pad(seen, ((0, 0), (1, 0))).ravel(),
    }
    pd.DataFrame(table).to_csv(path := bench.folder / "subjects.csv", index=False)
    bench.client.upload(path)
    return seen


def _finish(bench: Bench, document: Document) -> tuple[Finished, dict[str, Floats]]:
    done = finish(bench, document, save_to=(path := bench.folder / "draws.safetensors"))
    return done, load_file(path)


def _peers(bench: Bench) -> tuple[Any, Any]:
    """JAX reads its settings as it is imported."""
    os.environ.update(JAX_PLATFORMS=bench.device, XLA_FLAGS=XLA_FLAGS)
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    from benchmarks.dynamics import peer_chains, peers

    return peers, peer_chains


def _ess(draws: Floats) -> Floats:
    """Of each quantity, from draws shaped [chain, draw, quantity]."""
    return np.asarray(array_stats.ess(np.moveaxis(draws, 2, 0), method="bulk"))


def _rows(
    what: str, done: Finished, ess: float, peer: str, peer_ess: float, peer_seconds: float
) -> Iterator[Row]:
    run, verdict = done.job["spec"]["run"], done.report["verdict"]["status"]
    seconds = done.step_seconds * (run["steps"] - run["burn_in"])
    whole = f"{done.seconds:.0f} s from submission to report; `{verdict}`"
    yield what, f"ESS {ess:,.0f} in {seconds:.1f} s; {whole}", ""
    ratio = ess / seconds / (peer_ess / peer_seconds)
    measured = f"ESS {peer_ess:,.0f} in {peer_seconds:.1f} s; bnode has {ratio:.1f} times the rate"
    yield f"{what}, by blackjax's {peer}", measured, "10 times"
