"""What a trained model wants from files that have no labels, and what is found in them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from numpy.typing import NDArray
from pydantic import PlainSerializer

from bnode.data.uploads.description import Arrays, Description, Table
from bnode.data.uploads.options import Options
from bnode.spec.dataset import Shape


@dataclass(frozen=True)
class Precedent:
    """How a model's training data was read, which settles what a new file leaves open."""

    options: Annotated[Options, PlainSerializer(Options.given)] = field(default_factory=Options)
    whole_pixels: bool = False
    """Whether pixels were stored as bytes, so that those of a resized image are rounded."""

    @classmethod
    def of_upload(cls, upload: Description) -> "Precedent":
        contents = upload.contents
        inferred = (
            {"decimal": ","} if isinstance(contents, Table) and contents.decimal_comma else {}
        )
        in_bytes = isinstance(contents, Arrays) and contents.input_dtype == "uint8"
        return cls(Options.model_validate(inferred | upload.submission.options), in_bytes)


@dataclass(frozen=True)
class ExpectedInputs:
    """The inputs that a trained model takes: their shape and, for a table, their names."""

    input_shape: Shape
    input_names: Sequence[str] | None = None
    precedent: Precedent = field(default_factory=Precedent)
    check_count: Callable[[int], None] = lambda _: None
    """Raises if so many examples are too many. It is called before they take up memory."""
    float_type: Literal["float32", "float64"] = "float32"
    """What an array of examples is read as."""


class Unlabelled(NamedTuple):
    inputs: NDArray[Any] | dict[str, NDArray[Any]]
    """An array of examples, or a table's columns."""
    names: list[str] | None = None
    """Where each example came from."""


def column_of(feature: str, columns: Collection[str]) -> str | None:
    """The column that a feature is made from, as `colour=red` is from colour."""
    if feature in columns:
        return feature
    starts = (feature[:end] for end in reversed(range(len(feature))) if feature[end] == "=")
    return next((start for start in starts if start in columns), None)


def usual_columns(features: Sequence[str]) -> list[str]:
    """The columns that the features are made from, provided that no name of one holds a `=`."""
    return list(dict.fromkeys(feature.partition("=")[0] for feature in features))
