"""Keeps a field's weights for a backward pass that calls the field again."""

from torch import Tensor, nn
from torch.func import functional_call

from bnode.solvers.span import Field


def pin_weights(field: Field) -> Field:
    """`field` with the tensors that it holds now, whatever it holds later.

    A `functional_call` around the solve has put the module's own weights back by the time that
    backward runs, which would then give wrong or zero gradients without a word.
    """
    if not isinstance(field, nn.Module):
        return field
    tensors = {**dict(field.named_parameters()), **dict(field.named_buffers())}

    def pinned(time: Tensor, state: Tensor) -> Tensor:
        slope: Tensor = functional_call(field, tensors, (time, state))
        return slope

    return pinned
