"""How a field uses time, which decides the type of its `t` and where a solve has to stop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from bnode.solvers.dense import DenseField, is_plain_dense
from bnode.solvers.errors import slope_failure
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field, Span, slope_at

# The largest share of the span by which a field that takes no float64 may have its time rounded.
MAX_ROUNDING = 1e-3
# A unit of a dense field switches while its input moves by about 4. If time moves that input by
# more than this over the span, two units can form a pulse that fits between a step's stages.
MAX_GENTLE_SWEEP = 16.0

# Each dense field's largest weight of t when it was last read, as a graph capture cannot read it.
_time_weights: WeakKeyDictionary[Field, float] = WeakKeyDictionary()


class TimeUse(NamedTuple):
    """What a field does with its argument `t`."""

    may_pulse: bool = False
    """Whether a step could pass over something brief in the field that an output would show."""
    may_jump: bool = False
    """Whether the field reads `t`, and is not known to be continuous in it."""
    exact: bool = False
    """Whether the field reads `t`, and takes it in float64."""
    calls: int = 0
    """The field calls that it took to find this out."""


def find_time_use(field: Field, y0: Tensor, span: Span) -> TimeUse:
    """Calls `field` at the start and watches what it does with `t`.

    Raises a ValueError if the field takes only times that are too coarse for the span, and a
    NonFiniteError if it has no slope at the start.
    """
    if isinstance(field, DenseField) and field.time_input:
        _check_rounding(span, y0.dtype)
    if is_plain_dense(field):
        return TimeUse(may_pulse=bool(span.interior) and _is_sharp(cast(DenseField, field), span))
    slope = None
    if y0.dtype != torch.float64:
        # A float32 network that is fed its t raises here, as does a device that has no float64.
        with suppress(RuntimeError, TypeError):
            slope, reads = _watched_call(field, y0, span.start, torch.float64)
    refused = slope is None and y0.dtype != torch.float64
    if slope is None:
        slope, reads = _watched_call(field, y0, span.start, y0.dtype)
    if refused and reads:
        _check_rounding(span, y0.dtype)
    if not is_capturing(y0) and not slope.isfinite().all():
        raise slope_failure(field, y0, ~slope.isfinite(), span.start)
    return TimeUse(may_pulse=reads, may_jump=reads, exact=reads and not refused, calls=1 + refused)


def _is_sharp(field: DenseField, span: Span) -> bool:
    """Whether a dense field can change with time quickly enough to make a pulse."""
    if not field.time_input:
        return False
    first_weight = next(field.parameters()).detach()
    if not is_capturing(first_weight):
        _time_weights[field] = float(first_weight[:, -1].abs().max())
    return _time_weights.get(field, 0.0) * span.length > MAX_GENTLE_SWEEP


def _check_rounding(span: Span, dtype: torch.dtype) -> None:
    rounding = torch.finfo(dtype).eps * span.magnitude
    if rounding > MAX_ROUNDING * span.length:
        raise ValueError(
            f"The field takes t only as {dtype}, which near {span.start:g} tells times apart only "
            f"to about {rounding:.2g}, and the whole span is {span.length:g}. Count time from the "
            "start, or write the field for a float64 t and end its terms in t with .to(y.dtype)."
        )


def _watched_call(
    field: Field, y0: Tensor, start: float, dtype: torch.dtype
) -> tuple[Tensor, bool]:
    """The slope at the start, and whether the field did anything with its `t`."""
    time = y0.new_full((len(y0),), start, dtype=dtype).as_subclass(_WatchedTime)
    slope = slope_at(field, time, y0).detach()
    # A scripted function hides its operations from the watch.
    return slope, time.was_read or isinstance(field, torch.jit.ScriptFunction)


class _WatchedTime(Tensor):
    """A time that notes when it is used. Unlike a gradient, this sees comparisons too."""

    was_read = False

    @classmethod
    def __torch_function__(
        cls,
        operation: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        def note(time: _WatchedTime) -> Tensor:
            time.was_read = True
            return time.as_subclass(Tensor)

        args, kwargs = tree_map_only(cls, note, (args, kwargs or {}))
        return operation(*args, **kwargs)
