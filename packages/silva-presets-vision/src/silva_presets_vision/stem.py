"""The paper's convolutional stem, and what every stem asks of its images."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from silva_operators.toolkit import can_read, check_positive, check_probability, is_autocast, opaque


def checked_images(x: Tensor, stem: nn.Module, channels: int, size: int | None = None) -> Tensor:
    """The images, if they fit the stem and cannot spoil its batch statistics."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor of images, not {type(x).__name__}; convert it.")
    if x.dim() != 4 or x.shape[1] != channels or (size and x.shape[2:] != (size, size)):
        sides = f"{size}, {size}" if size else "height, width"
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but must be (samples, {channels}, {sides}); put the "
            f"channels first, or build the model with the images' in_channels"
            f"{' and image_size' if size else ''}."
        )
    dtype = next(iter(stem.parameters())).dtype
    if x.dtype != dtype and not (is_autocast(x) and x.is_floating_point()):
        fix = f"x.to({dtype}){' / 255' if x.dtype == torch.uint8 else ''}"
        raise TypeError(f"x is {x.dtype} but the weights are {dtype}; use {fix}.")
    # The product keeps the compiler from dropping the check.
    return x * _one_if_finite(x.detach()) if stem.training else x


@opaque(lambda images: images.new_empty(()))
def _one_if_finite(images: Tensor) -> Tensor:
    if can_read(images) and (bad := ~images.isfinite().flatten(1).all(1)).any():
        raise ValueError(
            f"Sample {int(bad.nonzero()[0])} holds NaN or infinity, which BatchNorm would spread "
            "to the whole batch and to its running statistics; remove or repair that sample."
        )
    return images.new_ones(())


class SILVAConvStem(nn.Module):
    """Two blocks of 3x3 convolution, BatchNorm, ReLU and 2x2 max pooling, dropout and a Linear.

    BatchNorm couples the samples in training mode, so there a non-finite image is an error.

    Args:
        in_channels: The images' channels.
        hidden_dim: The output's width.
        image_size: The images' height and width, a multiple of 4.
        dropout: The rate before the Linear.
    """

    def __init__(
        self, in_channels: int, hidden_dim: int, image_size: int = 32, dropout: float = 0.3
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, hidden_dim=hidden_dim, image_size=image_size)
        check_probability("dropout", dropout)
        if image_size % 4:
            raise ValueError(
                f"image_size={image_size} cannot be halved twice; use a multiple of 4, such as "
                f"{image_size + -image_size % 4}."
            )
        self.in_channels, self.image_size = in_channels, image_size
        self.conv1 = nn.Conv2d(in_channels, 32, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(2)
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(64 * (image_size // 4) ** 2, hidden_dim)

    def forward(self, x: Tensor) -> Tensor:
        """From (samples, in_channels, image_size, image_size) to (samples, hidden_dim)."""
        x = checked_images(x, self, self.in_channels, self.image_size)
        x = self.pool(torch.relu(self.bn1(self.conv1(x))))
        x = self.pool(torch.relu(self.bn2(self.conv2(x))))
        features: Tensor = self.projection(self.dropout(x).flatten(1))
        return features

    if TYPE_CHECKING:
        __call__ = forward
