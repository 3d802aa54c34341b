"""What the making of every kind of job's report has in common."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from bnode.posterior.report.inputs import Check, ReportInputs, StoppedError
from bnode.posterior.report.mixing import (
    MAX_PARAMETERS,
    Traces,
    measure_mixing,
    measure_temperature,
    summarise,
)
from bnode.posterior.report.schema import Diagnostics, Evaluation, Scope
from bnode.posterior.report.verdict import reach_verdict
from bnode.posterior.storage.shards import DamagedShardError, Draw
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import StoreError

# The most draws, over all chains together, that `evaluate_parameters` looks at.
FINAL_DRAWS, PROVISIONAL_DRAWS, HELD_BYTES = 4000, 400, 256 << 20

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


@dataclass
class ReportBuilder:
    """Makes one report. A kind of job adds its own scores and checks, and has it judged."""

    stored: StoredDraws
    inputs: ReportInputs = field(default_factory=ReportInputs)
    final: bool = True
    """Only a final report may see a test split, so that nobody tunes on it by watching."""
    check: Check = lambda: None
    earlier_reports: int = 0
    """How many provisional reports came before it. The first should be quick."""
    failures: list[str] = field(default_factory=list)

    def spaced(self, most: int) -> range:
        """The indices of evenly spaced draws: `most` over all chains, but at least one of each."""
        count, chains = self.stored.count, self.stored.manifest.chains
        return range(0, count, math.ceil(count / max(1, most // chains)))

    def attempt(self, what: str, measure: Callable[[], Result]) -> Result | None:
        """None if it fails, as sound draws are not lost for a check that could not be made.

        The report then says that it lacks `what`, which counts against its verdict.
        """
        try:
            return measure()
        except (StoppedError, StoreError, DamagedShardError):
            raise
        except Exception as error:
            logger.exception("The report lacks %s", what)
            self.failures.append(
                f"The report lacks {what}: {str(error).rstrip('.') or repr(error)}."
            )
            return None

    def diagnostics(
        self, trace: Callable[[], Traces] | None, temperature: float = 1.0, **checks: Any
    ) -> Diagnostics:
        """Call it after every `attempt`.

        Args:
            trace: Follows some quantities along each chain. None for an optimiser.
            temperature: The one that the sampler aims at.
            checks: Further fields of `Diagnostics`.
        """
        inputs = self.inputs
        if trace:
            checks["mixing"] = self.attempt("R-hat and ESS", lambda: measure_mixing(trace()))
        if readings := inputs.kinetic_temperatures:
            checks["kinetic_temperature"] = self.attempt(
                "the temperature", lambda: measure_temperature(np.array(readings), temperature)
            )
        measured = {name: getattr(inputs, name) for name in ("widenings", "transitions", "modes")}
        return Diagnostics(**checks, **measured, failures=self.failures)

    def heading(self, indices: range, ending: str = ".") -> dict[str, Any]:
        """The fields of an `Evaluation` that say what it was made from.

        `ending` finishes a sentence that begins "Final, from 8 of the 90 draws kept up to step 9".
        """
        stored, chains, step = self.stored, self.stored.manifest.chains, self.stored.steps()[-1]
        description = (
            f"{'Final' if self.final else 'Provisional'}, from {chains * len(indices)} of the "
            f"{chains * stored.count} draws kept up to step {step}{ending}"
        )
        scope = Scope(step=step, draws=stored.count, chains=chains, description=description)
        return {"final": self.final, "scope": scope, "draws": len(indices), "thin": indices.step}

    def evaluate_parameters(
        self, log_density: Callable[[Draw], float], scores: Mapping[str, Any] = {}, **judged: Any
    ) -> Evaluation:
        """The whole report of a job whose parameters each have a meaning.

        All parameters are judged as a group, and the first 200 are also summarised and judged one
        by one.

        Args:
            log_density: Gives the posterior's at a draw, up to a constant.
            scores: By split, plain numbers by name, among which is the number of `examples`.
            judged: Further arguments of `reach_verdict`: `findings`, `fit`, `advice` or `sampler`.
        """
        manifest, most = self.stored.manifest, FINAL_DRAWS if self.final else PROVISIONAL_DRAWS
        indices = self.spaced(min(most, HELD_BYTES // manifest.draw_bytes))
        draws, shape = list(self.stored.read(indices)), (manifest.chains, len(indices))
        names = [
            f"{name}{list(place) or ''}"
            for name, its_shape in manifest.parameters.items()
            for place in np.ndindex(its_shape)
        ]
        flat = [np.concatenate(list(draw.values()), axis=None) for draw in draws]
        values = np.array(flat, np.float64).T.reshape(-1, *shape)
        steps, densities = self.stored.steps()[:: indices.step], list(map(log_density, draws))
        diagnostics = self.diagnostics(
            lambda: Traces(steps, names, values, np.reshape(densities, shape))
        )
        named = slice(MAX_PARAMETERS)
        parameters = summarise(names[named], values[named]) if diagnostics.mixing else {}
        verdict = reach_verdict(
            diagnostics,
            final=self.final,
            divergences=self.inputs.divergences,
            parameters=parameters,
            parameter_draws=len(indices),
            **judged,
        )
        parts = {"scores": scores, "parameters": parameters, "diagnostics": diagnostics}
        return Evaluation(**self.heading(indices), **parts, verdict=verdict)
