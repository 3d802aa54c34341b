"""Picks a step's examples out of a data set on the device, and shifts and flips its images."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Generator, Tensor
from torch.nn import functional

from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels
from bnode.spec.dataset import Augmentation

SOURCE = Path(__file__).parent / "kernels" / "gather.cu"
THREADS = 512
WORD_BYTES = 4
INPUT_TYPES = {torch.uint8: "unsigned char", torch.float32: "float", torch.float64: "double"}


@dataclass(frozen=True)
class GatherProgram:
    input_type: str
    input_values: int
    label_words: int

    def sources(self) -> dict[str, str]:
        sizes = {"INPUT_VALUES": self.input_values, "LABEL_WORDS": self.label_words}
        constants = headers.declare(sizes | {"THREADS": THREADS}, {})
        return headers.sources_around(SOURCE, f"using Input = {self.input_type};\n{constants}")


def gather(inputs: Tensor, labels: Tensor, indices: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs, as floats, and the labels at one `row` of `indices`. All are contiguous.

    On a GPU this is one kernel.
    """
    dtype = torch.promote_types(inputs.dtype, torch.float32)
    if device_unsupported_reason(inputs.device):
        chosen = indices.index_select(0, row)[0]
        return inputs.index_select(0, chosen).to(dtype), labels.index_select(0, chosen)

    count, label_words = indices.shape[1], labels[0].nbytes // WORD_BYTES
    program = GatherProgram(INPUT_TYPES[inputs.dtype], inputs[0].numel(), label_words)
    batch = (
        inputs.new_empty(count, *inputs.shape[1:], dtype=dtype),
        labels.new_empty(count, *labels.shape[1:]),
    )
    given = inputs, labels, indices, row, *batch
    load_kernels(program, inputs.device).launch("gather_batch", (count, 1), THREADS, *given)
    return batch


def augment(images: Tensor, settings: Augmentation, generator: Generator) -> Tensor:
    """Each image gets a move of its own. What a shift uncovers is zero, before scaling."""
    if not settings.enabled:
        return images
    (count, _, height, width), device = images.shape, images.device
    if settings.flip:
        flipped = torch.rand(count, 1, 1, 1, generator=generator, device=device) < 0.5
        images = torch.where(flipped, images.flip(dims=[3]), images)
    if shift := settings.shift:
        top, left = torch.randint(
            2 * shift + 1, (2, count, 1, 1, 1), generator=generator, device=device
        )
        padded = functional.pad(images, [shift] * 4)
        rows = top + torch.arange(height, device=device)[:, None]
        columns = left + torch.arange(width, device=device)
        images = padded.take_along_dim(rows, dim=2).take_along_dim(columns, dim=3)
    return images
