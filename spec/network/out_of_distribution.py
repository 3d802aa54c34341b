"""The second data set that a job may name, whose inputs its model should be unsure of."""

from collections.abc import Callable
from itertools import zip_longest

from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.section import FieldError

KEY = "data.out_of_distribution"


def check_out_of_distribution(
    data: Data, dataset: DatasetInfo, describe: Callable[[Data, TargetKind], DatasetInfo]
) -> tuple[Data, TargetKind] | None:
    """Checks that the second data set fits the model, and returns how to read it, or None."""
    if (name := data.out_of_distribution) is None:
        return None
    features = data.features
    if dataset.group and not features:
        # The other table may lack the group's column, or make it a feature.
        features = list(dict.fromkeys(each.partition("=")[0] for each in dataset.input_names or ()))
    other = Data(dataset=name, target=dataset.target, features=features)
    try:
        info, kind = _describe_with_any_labels(other, describe)
    except FieldError as error:
        raise FieldError(
            KEY,
            f"{name!r:.60} cannot be read as {data.dataset!r:.60} is: name a data set of the same "
            f"kind, with the same columns if it is a table. ({error})",
        ) from None
    except ValueError as error:
        raise FieldError(KEY, str(error)) from None
    if info.input_names and dataset.input_names:
        _check_features(name, info.input_names, dataset.input_names)
    if info.input_shape != dataset.input_shape:
        raise FieldError(
            KEY,
            f"An example of {name!r:.60} is {list(info.input_shape)}, but the model takes "
            f"{list(dataset.input_shape)}: name a data set of that shape.",
        )
    return other, kind


def _describe_with_any_labels(
    data: Data, describe: Callable[[Data, TargetKind], DatasetInfo]
) -> tuple[DatasetInfo, TargetKind]:
    """Tries values first: the labels are unused, and dummy ones may be all alike."""
    try:
        return describe(data, "values"), "values"
    except FieldError:
        return describe(data, "classes"), "classes"


def _check_features(name: str, found: tuple[str, ...], needed: tuple[str, ...]) -> None:
    for theirs, ours in zip_longest(found, needed):
        if theirs != ours:
            has, takes = ("nothing" if f is None else f"{f!r:.60}" for f in (theirs, ours))
            raise FieldError(
                KEY,
                f"Among its features {name!r:.60} has {has} where the model takes {takes}: list "
                "the columns that both tables share, with the same texts, in data.features.",
            )
