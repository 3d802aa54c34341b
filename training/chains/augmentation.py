"""Random shifts and flips of a batch of images, on its device."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from bnode.spec.dataset import Augmentation


def augment(images: Tensor, settings: Augmentation, generator: Generator) -> Tensor:
    """Each image gets a move of its own. What a shift uncovers is zero, before scaling."""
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
