"""How a job that names no step size gets its gradients, and when it tunes its steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from bnode.spec.dataset import Data
from bnode.spec.timeline import DESCENT_SHARE, Timeline

# A pass over the training split takes as many examples at a time as fit in both of these.
PIECE_EXAMPLES, PIECE_VALUES = 4096, 1 << 21
# A larger network moves so far between anchors that control variates gain no more than they cost.
MAX_CONTROLLED_VALUES = 8192
# An anchor costs a pass over the training split, so it serves some steps for each piece of that.
ANCHOR_STEPS_PER_PIECE, MIN_ANCHOR_STEPS = 4, 20
# The step size is tuned about this many times. On plain batches a tuning costs some 100 steps.
TUNINGS, MIN_PLAIN_GAP = 10, 100
SETTLING_SHARE = 0.4
# For importance sampling, the examples are scored this often at most, and two epochs apart or more.
MOST_SCORINGS, EPOCHS_A_SCORING = 24, 2


class Gradient(Enum):
    WHOLE = auto()
    """The gradient of the whole training split, which has no noise."""
    CONTROLLED = auto()
    """A batch's, less the error that the same batch makes at an anchor: a recent position."""
    PLAIN = auto()
    """A batch's."""


@dataclass(frozen=True)
class GradientPlan:
    kind: Gradient
    step_examples: int
    """How many examples each step of a chain takes."""
    piece_examples: int
    """How many examples a pass over the training split takes at a time."""
    anchor_steps: int
    """The steps between two anchors."""
    perturbed: bool
    """Whether dropout or augmentation gives one example a different gradient each time."""


@dataclass(frozen=True)
class Traits:
    """What sampling and predicting need to know of a network, beside its weights."""

    training_values: int
    """How many numbers a backward pass holds for each example."""
    prediction_bytes: int = 0
    """The most that one example takes at a time, when nothing is kept for backward."""
    is_random: bool = False
    """Whether one example gets a different gradient each time."""
    dropout_places: Sequence[str] = ()
    custom_places: Sequence[str] = ()
    """The layers that may act otherwise while sampling than while predicting."""
    graph_unsupported_reason: str | None = None
    """Why a CUDA graph cannot hold its step, as the end of a sentence. None if one can."""

    def plan_gradients(self, data: Data, examples: int, *, tuned: bool) -> GradientPlan:
        """Control variates need an example's gradient at the anchor to stay the same."""
        perturbed, values = self.is_random or data.augment.enabled, self.training_values
        piece = max(data.batch_size, min(PIECE_EXAMPLES, PIECE_VALUES // values))
        kind = Gradient.PLAIN
        if tuned and examples <= piece:
            kind = Gradient.WHOLE
        elif tuned and not (perturbed or self.custom_places or data.importance_sampling):
            kind = Gradient.CONTROLLED if values <= MAX_CONTROLLED_VALUES else kind
        step_examples = examples if kind is Gradient.WHOLE else data.batch_size
        anchor_steps = max(MIN_ANCHOR_STEPS, ANCHOR_STEPS_PER_PIECE * math.ceil(examples / piece))
        return GradientPlan(kind, step_examples, min(piece, examples), anchor_steps, perturbed)


def scoring_steps(burn_in: int, steps_per_epoch: int) -> range:
    """The steps after which importance sampling scores the examples.

    They leave out the start, where every example is hard, and end before any step size is tuned.
    """
    last, span = int(DESCENT_SHARE * burn_in), burn_in // 2
    count = min(MOST_SCORINGS, max(1, span // (EPOCHS_A_SCORING * steps_per_epoch)))
    return range(last, -1, -max(1, span // count))[:count][::-1]


@dataclass(frozen=True)
class TuningCalendar:
    """After which steps a chain is tuned, and after which it gets a new anchor.

    The first tuning follows the descent, and the last ends burn-in. The others come when the
    anchor is about to be renewed, since the gradients are at their noisiest then.
    """

    timeline: Timeline
    plan: GradientPlan

    def is_tuning(self, done: int) -> bool:
        first, last = self.timeline.warm_steps, self.timeline.tuning_steps
        return done == first or (first < done <= last and (last - done) % self._gap == 0)

    def is_settling(self, done: int) -> bool:
        """Whether this is one of the last tunings, which may only lower the step size.

        Curvature varies from place to place, and the step has to suit the sharpest of them.
        """
        left = self.timeline.tuning_steps - done
        return left <= SETTLING_SHARE * self._span and self._span >= TUNINGS // 2 * self._gap

    def next_stop(self, done: int) -> int:
        """The first step after `done` that a tuning or a new anchor follows, or else the last.

        `done` is at or after the first tuning.
        """
        last = self.timeline.tuning_steps
        if self.plan.kind is Gradient.CONTROLLED:
            return done + 1 + (last - done - 1) % self.plan.anchor_steps
        return done + 1 + (last - done - 1) % self._gap if done < last else self.timeline.steps

    @property
    def _span(self) -> int:
        return self.timeline.tuning_steps - self.timeline.warm_steps

    @property
    def _gap(self) -> int:
        unit = MIN_PLAIN_GAP if self.plan.kind is Gradient.PLAIN else self.plan.anchor_steps
        return unit * max(1, round(self._span / TUNINGS / unit))
