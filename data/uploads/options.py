"""What an uploader can say in order to settle a guess."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bnode.spec.section import Count, FieldError, Section

ColumnType = Literal["number", "boolean", "date", "text"]
DateOrder = Literal["day_first", "month_first", "year_first"]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_sizes(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}([x×, ]+\d{1,9})*", value):
        return [int(size) for size in re.findall(r"\d+", value)]
    return _as_list(value)


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Sizes = Annotated[list[Count], Field(min_length=1, max_length=3), BeforeValidator(_as_sizes)]


class Options(Section):
    format: str | None = None
    """Which files to read, if the upload holds several kinds."""

    inputs: Text | None = None
    """The key of the training inputs. The five that follow name the other arrays."""
    labels: Text | None = None
    validation_inputs: Text | None = None
    validation_labels: Text | None = None
    test_inputs: Text | None = None
    test_labels: Text | None = None
    axes: str | None = None
    """The inputs' axes as NumPy lists them: n examples, c channels or features, h and w."""
    shape: Sizes | None = None
    """The shape that a flat row is folded into, or the [channels,] height and width of images."""

    encoding: str | None = None
    separator: Literal[",", ";", "tab", "|", "space"] | None = None
    decimal: Literal[".", ","] | None = None
    dates: DateOrder | None = None
    earliest_year: Annotated[int, Field(ge=1000, le=9900)] | None = None
    """Years of two digits lie in the hundred years from this one on."""
    sheet: Text | None = None
    header: Annotated[int, Field(ge=0)] | None = None
    """The number of the row that names the columns, from 1. 0 says that there is none."""
    skip: Annotated[list[Count], BeforeValidator(_as_list)] = Field(default_factory=list)
    """The numbers of rows to leave out."""
    comments: bool | None = None
    """Whether a row that starts with `#` is a comment even if it has the cells of a row of data."""
    missing: Annotated[list[Text], BeforeValidator(_as_list)] = Field(default_factory=list)
    """Further spellings of a missing cell."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
    """What some columns hold, by name."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_roles(cls, values: Any) -> Any:
        for key in ("target", "features"):
            if isinstance(values, dict) and key in values:
                raise FieldError(
                    key, f"A table is stored whole: set data.{key} in the job instead."
                )
        return values

    @field_validator("separator", mode="before")
    @classmethod
    def _name_blank_separator(cls, value: Any) -> Any:
        names = {"\t": "tab", "\\t": "tab", " ": "space"}
        return names.get(value, value) if isinstance(value, str) else value

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)
