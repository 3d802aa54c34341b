"""Importance sampling of a chain's examples, which takes much of the noise out of its gradients.

Once a classifier fits, nearly all of that noise comes from the few examples that it finds hard. So
an epoch lists each of those several times, and weighs it less in proportion, which leaves the
gradient unbiased. The noise is least if the repeats go as the root mean square of an example's
gradient, and the loss's gradient in the outputs stands in for that: Katharopoulos and Fleuret
(2018), Not All Samples Are Created Equal. The repeats are fixed during burn-in.
"""

import numpy as np
import torch
from torch import Tensor

from bnode.spec.network.tuning import scoring_steps
from bnode.training.checkpoints import State
from bnode.training.randomness import survey_generator
from bnode.training.tuning.survey import Probe

# Those of an example of average importance. Each has at least one, so an epoch grows about three
# times as long, and no example weighs more than about three.
USUAL_REPEATS = 2


class Importance:
    def __init__(self, probe: Probe, chain: int) -> None:
        self._probe, self._chain, plan = probe, chain, probe.plan
        self._steps = scoring_steps(plan.run.burn_in, probe.examples // plan.data.batch_size)
        self._scorings, self._squares = 0, torch.zeros(probe.examples)
        self.weights = probe.model.position.new_ones(probe.examples)
        """Each example's weight in the loss. It changes in place, as a CUDA graph may hold it."""

    def adapt(self, done: int, position: Tensor) -> int:
        """Scores the examples if that is due. Gives the step after which it is next due."""
        if done in self._steps[self._scorings :]:
            seed = survey_generator(self._probe.plan.run.seed, self._chain, done).integers(2**63)
            squares = self._probe.output_gradients(position, int(seed)).square()
            if not squares.isfinite().all():
                raise FloatingPointError("the loss's gradient was not finite for some examples")
            self._take(self._scorings + 1, self._squares + squares)
        return next(iter(self._steps[self._scorings :]), self._probe.plan.run.steps)

    def state_dict(self) -> State:
        return {"scorings": torch.tensor(self._scorings), "squares": self._squares}

    def load_state_dict(self, state: State) -> None:
        self._take(int(state["scorings"]), state["squares"])

    def _take(self, scorings: int, squares: Tensor) -> None:
        self._scorings, self._squares, self._probe.repeats = scorings, squares, None
        self.weights.fill_(1)
        if scorings == len(self._steps) and squares.any():
            sizes = np.sqrt(squares.numpy(), dtype=np.float64)
            repeats = (USUAL_REPEATS * sizes / sizes.mean()).round().clip(min=1).astype(np.int64)
            self._probe.repeats = repeats
            self.weights.copy_(torch.from_numpy(repeats.mean() / repeats))
