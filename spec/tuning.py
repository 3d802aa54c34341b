"""How a job that names no step size gets its gradients, and when it tunes its steps."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from bnode.spec.timeline import Timeline

# A pass over the training split takes as many examples at a time as fit in both of these.
PIECE_EXAMPLES, PIECE_VALUES = 4096, 1 << 21
MIN_ANCHOR_STEPS = 20
# The step size is tuned about this many times, or more often in a long burn-in.
TUNINGS, MAX_TUNING_GAP = 10, 500


class Gradient(Enum):
    WHOLE = auto()
    """That of the whole training split, which has no noise."""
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
    """The steps between two anchors: at least as many as the pieces of the pass that one costs."""
    perturbed: bool
    """Whether dropout or augmentation gives one example a different gradient each time."""

    @classmethod
    def choose(
        cls, examples: int, batch_size: int, example_values: int, *, tuned: bool, perturbed: bool
    ) -> "GradientPlan":
        """`example_values` is how many numbers a backward pass holds for each example."""
        piece = max(batch_size, min(PIECE_EXAMPLES, PIECE_VALUES // example_values))
        kind = Gradient.PLAIN
        if tuned and examples <= piece:
            kind = Gradient.WHOLE
        elif tuned and not perturbed:
            kind = Gradient.CONTROLLED
        step_examples = examples if kind is Gradient.WHOLE else batch_size
        anchor_steps = max(MIN_ANCHOR_STEPS, math.ceil(examples / piece))
        return cls(kind, step_examples, min(piece, examples), anchor_steps, perturbed)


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
        """Whether this is one of the last tunings, which may only lower the step size."""
        left = self.timeline.tuning_steps - done
        return left <= self._gap and self._span >= TUNINGS // 2 * self._gap

    def next_stop(self, done: int) -> int:
        """The first step after `done` that a tuning or a new anchor follows, or else the last."""
        first, last = self.timeline.warm_steps, self.timeline.tuning_steps
        if done < first:
            return first
        if self.plan.kind is Gradient.CONTROLLED:
            return done + 1 + (last - done - 1) % self.plan.anchor_steps
        return done + 1 + (last - done - 1) % self._gap if done < last else self.timeline.steps

    @property
    def _span(self) -> int:
        return self.timeline.tuning_steps - self.timeline.warm_steps

    @property
    def _gap(self) -> int:
        unit = self.plan.anchor_steps
        return unit * max(1, min(self._span // TUNINGS, MAX_TUNING_GAP) // unit)
