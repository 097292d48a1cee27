"""Random changes to a batch of square images, drawn for each image on its own."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Augmentation = Literal["none", "shift", "mirror", "turn"]


def shift(images: Tensor) -> Tensor:
    """Move by up to a tenth of the side, repeating the edge: no digit or letter becomes another."""
    count, _, side, _ = images.shape
    reach = round(side / 10)
    offsets = torch.randint(-reach, reach + 1, (2, count, 1, 1))
    rows, columns = (offsets + torch.arange(side)).clamp(0, side - 1)
    moved = images.gather(2, rows[..., :, None].expand_as(images))
    return moved.gather(3, columns[..., None, :].expand_as(images))


def mirror(images: Tensor) -> Tensor:
    """Also swap left and right, which suits photos of things."""
    return shift(_half_of(images, images.flip(3)))


def turn(images: Tensor) -> Tensor:
    """Also turn by right angles, which suits views from above and through a microscope."""
    images = _half_of(images, images.mT)
    return mirror(_half_of(images, images.flip(2)))


def _half_of(images: Tensor, changed: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, changed, images)


AUGMENTATIONS: dict[Augmentation, Callable[[Tensor], Tensor] | None] = {
    "none": None,
    "shift": shift,
    "mirror": mirror,
    "turn": turn,
}
