"""The engines, the states that they take, and the choice among them."""

from collections.abc import Callable

import torch
from torch import Tensor

from bnode.solvers.engines import diffeq, plain
from bnode.solvers.engines.fused import engine as fused
from bnode.solvers.options import Options
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span

ENGINES: dict[str, Callable[..., Outcome]] = {
    "torch": plain.solve,
    "fused": fused.solve,
    "torchdiffeq": diffeq.solve,
}


def choose_engine(field: Field, y0: Tensor, options: Options) -> tuple[str, str]:
    """The name of the engine for this solve, and the reason."""
    if options.method != "tsit5":
        return "torchdiffeq", f"{options.method} is one of torchdiffeq's methods"
    if options.engine == "torch":
        return "torch", "it was asked for"
    obstacle = fused.obstacle(field, y0, options)
    if obstacle is None:
        return "fused", "the field is dense and the state is on a GPU"
    if options.engine == "fused":
        raise ValueError(f"Cannot use engine 'fused': {obstacle}. Use engine 'auto'.")
    return "torch", obstacle


def check_state(y0: Tensor, span: Span) -> None:
    """Raises a ValueError if no engine can carry `y0` through `span`."""
    if y0.ndim == 0 or y0.numel() == 0:
        raise ValueError(f"y0 must have shape [batch, ...] and hold values, not {list(y0.shape)}.")
    if y0.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"y0 must be float32 or float64, not {y0.dtype}: convert it first.")
    limits = torch.finfo(y0.dtype)
    if not limits.tiny / limits.eps**2 <= span.length <= limits.max:
        raise ValueError(
            f"A time span of {span.length:g} cannot be stepped through in {y0.dtype}: rescale time."
        )
