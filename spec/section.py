"""The base of every part of a spec, and the errors that name a field."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

MAX_STEPS = 2**31 - 1
MOST_MISTAKES_NAMED = 50

Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1, le=MAX_STEPS)]
# The union tag of a step size that is a mapping. Every other mapping is tagged by its `type`.
SCHEDULE_TAG = "schedule"
Model = TypeVar("Model", bound=BaseModel)
_MAPPING = "This should be a mapping of keys to values"
QUOTE_IT = 'Inside {...}, put an expression with a comma in quotes, as in {rate: "max(x, 0)"}.'


class FieldError(ValueError):
    """A mistake at `key`, which is relative to the section that raises it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key

    def under(self, parent: str) -> "FieldError":
        """The same error, with its key taken relative to the section that holds `parent`."""
        return FieldError(f"{parent}.{self.key}".rstrip("."), str(self))


class UnknownKeyError(FieldError):
    def __init__(self, key: str, known: Iterable[str], guess: str) -> None:
        self.listing = f"The keys here are: {', '.join(known)}."
        super().__init__(key, f"Unknown key.{guess} {self.listing}")


class Section(BaseModel):
    """A part of a spec: immutable, strict about types, and refusing unknown keys."""

    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # A process uses few of the sections, and starts sooner for that.
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                guess = did_you_mean(str(key), cls.model_fields)
                # JSON can spell half a surrogate pair, which no reply could then encode.
                name = str(key)[:60].encode(errors="backslashreplace").decode()
                if values[key] is None and any(map(_is_cut_short, values.values())):
                    guess = f" {QUOTE_IT}"
                raise UnknownKeyError(name, cls.model_fields, guess)
        return values

    @model_validator(mode="before")
    @classmethod
    def _accept_whole_numbers(cls, values: Any) -> Any:
        """`2e4` steps, and `128.0` from a language with one kind of number, are integers."""
        if not isinstance(values, dict):
            return values
        return {key: int(value) if _is_whole(value) else value for key, value in values.items()}


@dataclass(frozen=True)
class Mistake:
    """What is wrong with one field, which is named by its path."""

    field: str
    message: str


class SpecError(ValueError):
    """A spec that cannot run, with each of its mistakes."""

    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("\n".join(f"{m.field or 'spec'}: {m.message}" for m in mistakes))
        self.mistakes = mistakes

    @classmethod
    def from_validation(
        cls, error: ValidationError, document: object, whole: type[BaseModel] | None = None
    ) -> "SpecError":
        """Rewords pydantic's errors, and names each by its path in `document`.

        Given the type of the `whole` document, it says in which section a misplaced key belongs.
        """
        found = error.errors(include_url=False)[:MOST_MISTAKES_NAMED]
        return cls(*(_mistake(details, document, whole) for details in found))


@contextmanager
def naming_mistakes(document: object, whole: type[BaseModel] | None = None) -> Iterator[None]:
    """Turns a FieldError, or a failure to validate `document`, into a SpecError."""
    try:
        yield
    except ValidationError as error:
        raise SpecError.from_validation(error, document, whole) from None
    except FieldError as error:
        # A key may hold a user's name, in which JSON can spell half a surrogate pair.
        key = error.key[:200].encode(errors="backslashreplace").decode()
        raise SpecError(Mistake(key, str(error))) from None


@contextmanager
def blaming_field(key: str) -> Iterator[None]:
    """Turns a ValueError that names no field into a FieldError at `key`."""
    try:
        yield
    except FieldError:
        raise
    except ValueError as error:
        raise FieldError(key, str(error)) from None


def parse_as(model: type[Model], document: object) -> Model:
    """Validates `document`. Raises a SpecError that names each wrong field."""
    with naming_mistakes(document):
        return model.model_validate(document)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no known name is close."""
    close = get_close_matches(name, known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def not_a_mapping(value: object, example: str) -> FieldError:
    """The error for a `value` that should have been a mapping like `example`."""
    return FieldError("", f"{_MAPPING}, as in {example}; it is {value!r:.60}.")


def _is_cut_short(value: object) -> bool:
    """Whether it looks like an expression that YAML has split at a comma."""
    return isinstance(value, str) and value.count("(") > value.count(")")


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= 2**53


def _places_of(key: str, whole: type[BaseModel]) -> list[str]:
    """The paths that the key would have in those sections of the `whole` that know it."""

    def knows(kind: object) -> bool:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return key in kind.model_fields
        return get_origin(kind) is not list and any(map(knows, get_args(kind)))

    return [f"{name}.{key}" for name, it in whole.model_fields.items() if knows(it.annotation)]


def _mistake(details: ErrorDetails, document: object, whole: type[BaseModel] | None) -> Mistake:
    path, context = _path(details, document), details.get("ctx", {})
    if isinstance(error := context.get("error"), FieldError):
        field = f"{path}.{error.key}".strip(".")
        if isinstance(error, UnknownKeyError) and whole and path in ("", *whole.model_fields):
            places = _places_of(error.key, whole)
            if places and field not in places:
                guess = f"Did you mean {' or '.join(places)}?"
                return Mistake(field, f"Unknown key. {guess} {error.listing}")
        return Mistake(field, str(error))
    match details["type"]:
        case "missing":
            return Mistake(path, "This is required: add it, or name a preset that supplies it.")
        case "union_tag_not_found":
            return Mistake(f"{path}.type", "This is required: say which type is meant.")
        case "union_tag_invalid":
            message = (
                f"Unknown type {context['tag']!r:.60}: choose from {context['expected_tags']}."
            )
            return Mistake(f"{path}.type", message)
        case "model_attributes_type":
            # Only a union that is told apart by its `type` gives this error.
            name = details["input"]
            example = f"{name:.60}" if isinstance(name, str) and name.isidentifier() else "NAME"
            expectation = f"{_MAPPING}, as in {{type: {example}}}"
        case "model_type":
            expectation = _MAPPING
        case "list_type":
            expectation = "This should be a list, written like [a, b]"
        case _:
            expectation = details["msg"].replace("Input should", "This should")
    return Mistake(path, f"{expectation}; it is {details['input']!r:.60}.")


def _path(details: ErrorDetails, document: Any) -> str:
    """The error's place in `document`, without the tags that pydantic inserts for unions."""
    path, node, location = "", document, details["loc"]
    for position, part in enumerate(location, start=1):
        if isinstance(node, list) and isinstance(part, int):
            path, node = f"{path}[{part}]", node[part]
        elif (
            isinstance(node, dict) and part in node and part not in (node.get("type"), SCHEDULE_TAG)
        ):
            path, node = f"{path}.{part}", node[part]
        elif details["type"] == "missing" and position == len(location):
            path = f"{path}.{part}"
    return path.lstrip(".")


def by_default(section: Model, **defaults: object) -> Model:
    """The section with these values for the keys that its document left out."""
    unset = defaults.keys() - section.model_fields_set
    return section.model_copy(update={key: defaults[key] for key in unset})
