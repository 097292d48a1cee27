"""A convolutional classifier whose last stage is a contractive field over feature maps."""

import math
from itertools import pairwise
from typing import Unpack

import torch
from torch import Tensor, nn

from silva_operators import Init, SILVANetworkOutput, SILVAStack, Structure, build_mlp_head
from silva_operators.toolkit import check_positive, plan_layers, stabilise
from silva_presets_vision.channels import UNROLLED_BUDGET, shrinks
from silva_presets_vision.classifier import Classifier
from silva_presets_vision.cortex_layer import SILVACortexLayer
from silva_presets_vision.feature_maps import ConvolutionLocal, SpatialMeanGlobal
from silva_presets_vision.stem import checked_images
from silva_solvers import SolverConfig, SolverOptions

_MAP_SIDE = 4
_FEWEST_CHANNELS = 16


class SILVAFeatureMapClassifier(Classifier[SILVANetworkOutput]):
    r"""Convolutions down to a map of about 4 x 4, an equilibrium over it, and a pooled head.

    .. math:: z = \mathrm{ReLU}(S(x) + L(z) + G(z))

    :math:`L` is a :class:`ConvolutionLocal` and :math:`G` a :class:`SpatialMeanGlobal`. The stem
    standardises the images itself, so they may be on any scale.

    Args:
        in_channels: The images' channels.
        hidden_dim: The state's channels. Each earlier stage has half of the next one's.
        num_classes: The number of logits.
        image_size: The images' usual side, which decides the number of stages.
        kernel_size: The side of :math:`L`'s kernel.
        alpha: The damping; unset, 1.
        dropout: The head's dropout.
        solver_configs: A :class:`SolverConfig`.
        contraction: The field's proven gain; see :class:`SILVALayer`. None leaves it unbounded.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 20 in unrolled mode.
    """

    def __init__(
        self,
        in_channels: int = 3,
        hidden_dim: int = 96,
        num_classes: int = 10,
        *,
        image_size: int = 32,
        kernel_size: int = 3,
        alpha: float | None = None,
        dropout: float = 0.0,
        solver_configs: SolverConfig | None = None,
        contraction: float | None = 0.9,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, num_classes=num_classes, image_size=image_size)
        ((width, config),) = plan_layers(
            hidden_dim,
            [alpha],
            solver_configs,
            solver_options,
            default_alphas=(1.0,),
            unrolled_budget=UNROLLED_BUDGET,
        )
        self.in_channels = in_channels
        self.stem, stem_width, stimulus = convolutions(in_channels, width, image_size)
        local, global_term = ConvolutionLocal(width, kernel_size), SpatialMeanGlobal(width)
        if shrinks(init, contraction):
            stabilise(local)
            stabilise(global_term)
        layer = SILVACortexLayer(
            stem_width,
            width,
            input_encoder=stimulus,
            local_terms=local,
            global_terms=global_term,
            config=config,
            activation=None,
            output_activation=torch.relu,
            normalize=False,
            contraction=contraction,
            init=init,
        )
        self.layers = SILVAStack([layer])
        self.head = build_mlp_head(width, num_classes, dropout=dropout)

    @property
    def hidden_dims(self) -> list[int]:
        """The layer's channels, in a list."""
        return self.layers.hidden_dims

    def _classify(
        self, x: Tensor, return_state: bool, return_results: bool
    ) -> Tensor | SILVANetworkOutput:
        x = checked_images(x, self.stem, self.in_channels)
        maps = self.stem(x.contiguous(memory_format=torch.channels_last))
        solved = self.layers(maps, Structure.of_samples(maps), return_results=return_results)
        return solved.finish(self.head(solved.states[-1].amax(dim=(2, 3))), return_state)


def convolutions(
    in_channels: int, width: int, image_size: int
) -> tuple[nn.Sequential, int, nn.Sequential]:
    """The stem, its output's channels, and the last block, which widens them to ``width``."""
    stages = max(round(math.log2(image_size / _MAP_SIDE)) - 1, 1)
    widths = [max(width >> stage, _FEWEST_CHANNELS) for stage in range(stages, 0, -1)]
    stem = nn.Sequential(nn.BatchNorm2d(in_channels, eps=1e-8, affine=False))
    for before, after in pairwise([in_channels, *widths]):
        stem.extend([*_block(before, after, halves=True), nn.ReLU()])
    stem.extend([*_block(widths[-1], widths[-1], halves=False), nn.ReLU()])
    return stem, widths[-1], _block(widths[-1], width, halves=True)


def _block(before: int, after: int, halves: bool) -> nn.Sequential:
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if halves else []
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(after))
