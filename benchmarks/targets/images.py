"""The presets for MNIST and Fashion-MNIST."""

from collections.abc import Iterator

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
        specs = [
            bench.client.validate({"preset": preset, "run": {"seed": it}})["spec"]
            for it in seeds[:3]
        ]
        sampled = [finish(bench, spec) for spec in specs]
        yield f"`{preset}`", "sampled", _figures(sampled), target
        steps, seconds = specs[0]["run"]["steps"], sampled[0].seconds
        steps = _steps_within(bench, specs[0], steps // 8, seconds)
        optimised = [finish(bench, _with_adam(spec, steps)) for spec in specs]
        yield f"`{preset}`", f"Adam, {steps:,} steps", _figures(optimised), "no better"
        yield (
            f"`{preset}`",
            "no ODE block",
            _figures([finish(bench, without_ode_blocks(specs[0]))]),
            "",
        )


def _steps_within(bench: Bench, spec: Document, trial: int, seconds: float) -> int:
    """From two short runs, whose difference leaves out the time to start and to report."""
    short, long = (finish(bench, _with_adam(spec, steps)).seconds for steps in (trial // 4, trial))
    return round(trial + (seconds - long) * (trial - trial // 4) / (long - short))


def _with_adam(spec: Document, steps: int) -> Document:
    run = {"steps": steps, "burn_in": steps - 1, "thin": 1}
    return merge(spec, {"sampler": ADAM | {"chains": spec["sampler"]["chains"]}, "run": run})


def _figures(runs: list[Finished]) -> str:
    scores = [run.report["scores"]["test"] for run in runs]
    accuracy, nll = ([each[name] for each in scores] for name in ("accuracy", "nll"))
    return f"{spread(accuracy, '.2%')} / {spread(nll, '.4f')}; {time_and_verdicts(runs)}"
