"""A plain network to compare an equilibrium with."""

import torch
from torch import Tensor, nn

from silva_operators import build_mlp_head
from silva_operators.toolkit import check_positive
from silva_presets_vision.feature_map_classifier import convolutions


class PlainClassifier(nn.Module):
    """The feature-map classifier's convolutions and head, with a ReLU in place of its field.

    Args:
        in_channels: The images' channels.
        hidden_dim: The last stage's channels.
        num_classes: The number of logits.
        image_size: The images' usual side, which decides the number of stages.
        dropout: The head's dropout.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_dim: int = 96,
        num_classes: int = 10,
        *,
        image_size: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_positive(hidden_dim=hidden_dim)
        stem, _, last = convolutions(in_channels, hidden_dim, image_size)
        self.features = nn.Sequential(stem, last, nn.ReLU())
        self.head = build_mlp_head(hidden_dim, num_classes, dropout=dropout)

    def forward(self, x: Tensor) -> Tensor:
        """From (samples, channels, height, width) to logits."""
        maps = self.features(x.contiguous(memory_format=torch.channels_last))
        logits: Tensor = self.head(maps.amax(dim=(2, 3)))
        return logits
