"""The presets for MNIST and Fashion-MNIST."""

from collections.abc import Iterator
from statistics import fmean

from benchmarks.harness import Bench, Document
from benchmarks.targets.jobs import (
    Finished,
    Row,
    finish,
    spread,
    time_and_verdicts,
    without_ode_blocks,
)
from bnode.spec.document import merge

BEST = {"mnist-best": "99.6% / 0.011", "fashion-best": "94.4% / 0.165"}
TRIAL_STEPS = 600
ADAM = {"type": "adam", "step_size": {"type": "cosine", "initial": 1e-3}}


def converged(bench: Bench, _seeds: range) -> Iterator[Row]:
    run = finish(bench, {"preset": "mnist-converged"})
    diagnostics = run.report["diagnostics"]
    rhat, ess = (diagnostics["mixing"][name]["worst_tenth"] for name in ("rhat", "ess_bulk"))
    heat = spread(diagnostics["kinetic_temperature"]["means"], ".3f")
    measured = f"R-hat {rhat:.3f}; ESS {ess:.0f}; temperature {heat}; {_figures([run])}"
    yield "`mnist-converged`", "sampled", measured, "1.05; 100; 1.03; 99.3% / 0.025; 180 s"


def best(bench: Bench, seeds: range) -> Iterator[Row]:
    """The ensemble has as many members as there are chains, and steps for as many seconds."""
    for preset, target in BEST.items():
        specs = [_spec(bench, preset, seed) for seed in seeds[:3]]
        sampled = [finish(bench, spec) for spec in specs]
        yield f"`{preset}`", "sampled", _figures(sampled), target
        steps = _steps_within(bench, specs[0], fmean(run.seconds for run in sampled))
        optimised = [finish(bench, _with_adam(spec, steps)) for spec in specs]
        yield f"`{preset}`", f"Adam, {steps:,} steps", _figures(optimised), "no better"


def without_ode(bench: Bench, seeds: range) -> Iterator[Row]:
    for preset in BEST:
        run = finish(bench, without_ode_blocks(_spec(bench, preset, seeds[0])))
        yield f"`{preset}`", "no ODE block, first seed", _figures([run]), ""


def _spec(bench: Bench, preset: str, seed: int) -> Document:
    return bench.client.validate({"preset": preset, "run": {"seed": seed}})["spec"]


def _steps_within(bench: Bench, spec: Document, seconds: float) -> int:
    """From a short run, which shows the time of a step, and that of starting and reporting."""
    trial = finish(bench, _with_adam(spec, TRIAL_STEPS))
    return round(TRIAL_STEPS + (seconds - trial.seconds) / trial.step_seconds)


def _with_adam(spec: Document, steps: int) -> Document:
    run = {"steps": steps, "burn_in": steps - 1, "thin": 1}
    sampler = ADAM | {"chains": spec["sampler"]["chains"]}
    return merge(spec, {"data": {"importance_sampling": False}, "sampler": sampler, "run": run})


def _figures(runs: list[Finished]) -> str:
    scores = [run.report["scores"]["test"] for run in runs]
    accuracy, nll = ([each[name] for each in scores] for name in ("accuracy", "nll"))
    return f"{spread(accuracy, '.2%')} / {spread(nll, '.4f')}; {time_and_verdicts(runs)}"
