"""What a network job's report adds: how well predictions match the true labels."""

from pydantic import Field

from bnode.posterior.report.schema import Evaluation, Interval, Part
from bnode.spec.dataset import Label


class ClassFigures(Part):
    draws: int
    """How many draws were averaged, over all chains."""
    accuracy: float
    """The share of the examples whose most probable class is the true one."""
    nll: float
    """The mean negative log probability of the true class, in nats."""
    brier: float
    """The squared error of the probabilities, summed over the classes: in 0..2."""
    ece: float
    """Expected calibration error, over 15 equal-width bins of confidence."""


class ValueFigures(Part):
    draws: int
    """How many draws were averaged, over all chains."""
    rmse: float
    """The root mean squared error of the draws' mean, in the target's units."""
    nll: float
    """The mean negative log density of the true values, in nats."""
    crps: float
    """The continuous ranked probability score of the draws' mixture, in the target's units."""


class ReliabilityBin(Part):
    """The examples whose top probability is from `low` up to `high`."""

    low: float
    high: float
    examples: int
    confidence: float
    accuracy: float


class Confusion(Part):
    classes: list[Label]
    pooled_classes: int
    """How many classes share one more row and column, after those of `classes`."""
    counts: list[list[int]]
    """A row for each true class, and a column for each predicted one."""


class OneClass(Part):
    """How well one class is told from all the others."""

    label: Label
    examples: int
    recall: float
    """The share of its examples for which it is the most probable class."""
    auroc: float | None
    """The chance that one of its examples gives it a higher probability than another does."""
    average_precision: float | None
    """The area under its curve of precision against recall. By chance, its share of the split."""


class CoveragePoint(Part):
    """What is left when the examples with a top probability below `confidence` are set aside."""

    coverage: float
    accuracy: float
    confidence: float


class Guess(Part):
    label: Label
    probability: float


class UnsureExample(Part):
    index: int
    """The example's place in the split, from 0."""
    label: Label
    entropy: float
    top: list[Guess]


class Separation(Part):
    """How well uncertainty tells another data set's inputs from a split's."""

    dataset: str
    examples: int
    auroc: dict[str, float]
    """By `entropy` and `mutual_information`, or for a regression by `deviation`."""


class _Split(Part):
    examples: int
    blind_nll: float
    """The NLL of ignoring the inputs."""
    out_of_distribution: Separation | None = None
    fingerprint: str | None = None
    """Two splits have the same one if they are the same examples of the same data."""


class ClassScores(_Split, ClassFigures):
    single_draw: ClassFigures
    """The mean of the draws' own scores."""
    by_draws: list[ClassFigures]
    reliability: list[ReliabilityBin]
    """The bins of confidence that are not empty."""
    confusion: Confusion
    accuracy_by_coverage: list[CoveragePoint]
    least_certain: list[UnsureExample]
    by_class: list[OneClass] = Field(default=[])
    """Those that the split has examples of. If they are many, only the rarest."""
    balanced_accuracy: float | None = None
    """The mean of all classes' recalls."""
    auroc: float | None = None
    average_precision: float | None = None
    """Of two classes, those of the rarer in training. Otherwise the means over `by_class`."""


class ValueScores(_Split, ValueFigures):
    blind_rmse: float | None = None
    blind_crps: float | None = None
    """The RMSE and CRPS of ignoring the inputs. Reports before version 4 have neither."""
    single_draw: ValueFigures
    """The mean of the draws' own scores."""
    by_draws: list[ValueFigures]
    intervals: list[Interval]


Scores = ClassScores | ValueScores


class NetworkEvaluation(Evaluation):
    scores: dict[str, Scores]
