"""The paper's retina and cortex."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor, nn

from silva_operators import Init, Structure, build_mlp_head
from silva_operators.toolkit import check_positive, plan_layers, stabilise
from silva_presets_vision.aliases import alias
from silva_presets_vision.channels import (
    STEM_ALPHAS,
    UNROLLED_BUDGET,
    AttentionMode,
    GraphMode,
    channel_terms,
    shrinks,
    spread_stimulus,
)
from silva_presets_vision.classifier import Classifier
from silva_presets_vision.cortex_layer import SILVACortexLayer
from silva_presets_vision.cortex_network import SILVACortexNetwork, SILVACortexOutput
from silva_presets_vision.stem import SILVAConvStem
from silva_solvers import SolverConfig, SolverOptions


class SILVAImageCortexClassifier(Classifier[SILVACortexOutput]):
    r"""A :class:`SILVAConvStem`, ``retina``, then a :class:`SILVACortexNetwork`, ``cortex``.

    .. math:: z = u + B(\tanh z) + H(\tanh z) + L(\tanh z) + G(\tanh z)

    :math:`u` is a layer's incoming vector, through a Linear only where the widths differ. The head
    reads the last state as it is.

    Args:
        in_channels: The images' channels.
        hidden_dim: One width, or one per layer.
        num_classes: The number of logits.
        image_size: The images' height and width, a multiple of 4.
        attention_mode: As in :class:`SILVAVisionVectorLayer`.
        graph_mode: As there.
        k_neighbors: As there.
        num_heads: As there.
        alphas: One damping value per layer; unset, ``(0.5, 0.2)``.
        internal_depth: :math:`B` is this many (Linear, tanh) blocks and a Linear; 0 removes it.
        self_interaction: Whether there is :math:`H`, a Linear without bias.
        dropout: The retina's dropout.
        head_hidden_dims: Widths of the head's hidden blocks.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 20 in unrolled mode.
    """

    layers = alias("cortex.layers", "The cortex's layers.")
    hidden_dims = alias("cortex.hidden_dims", "Each layer's width.")
    head = alias("cortex.head", "The cortex's head.")

    def __init__(
        self,
        in_channels: int = 3,
        hidden_dim: int | Sequence[int] = 64,
        num_classes: int = 10,
        *,
        image_size: int = 32,
        attention_mode: AttentionMode = "simple",
        graph_mode: GraphMode = "GAT",
        k_neighbors: int = 4,
        num_heads: int = 4,
        alphas: Sequence[float] | None = None,
        internal_depth: int = 1,
        self_interaction: bool = False,
        dropout: float = 0.3,
        head_hidden_dims: Sequence[int] = (),
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        plan = plan_layers(
            hidden_dim,
            alphas,
            solver_configs,
            solver_options,
            default_alphas=STEM_ALPHAS,
            unrolled_budget=UNROLLED_BUDGET,
        )
        check_positive(num_classes=num_classes)
        if not isinstance(internal_depth, int) or internal_depth < 0:
            raise ValueError(f"internal_depth={internal_depth!r} is invalid; use 0, 1, 2 or more.")
        incoming, shrink = plan[0][0], shrinks(init, contraction)
        self.retina = SILVAConvStem(in_channels, incoming, image_size, dropout)
        layers = []
        for width, config in plan:
            local, global_term = channel_terms(
                width, graph_mode, attention_mode, k_neighbors, num_heads, shrink
            )
            layer = SILVACortexLayer(
                incoming,
                width,
                input_encoder=nn.Identity() if incoming == width else None,
                state_network=_state_network(width, internal_depth, shrink),
                self_terms=_last_linear(width, shrink, bias=False) if self_interaction else None,
                local_terms=local,
                global_terms=global_term,
                config=config,
                output_activation=None,
                normalize=False,
                contraction=contraction,
                init=init,
            )
            layers.append(layer)
            incoming = width
        for encoder in (self.retina.projection, *(layer.input_encoder for layer in layers)):
            if shrink and isinstance(encoder, nn.Linear):
                spread_stimulus(encoder, attention_mode)
        head = build_mlp_head(incoming, num_classes, head_hidden_dims)
        self.cortex = SILVACortexNetwork(layers, head=head)

    def _classify(
        self, x: Tensor, return_state: bool, return_results: bool
    ) -> Tensor | SILVACortexOutput:
        features = self.retina(x)
        return self.cortex(
            features,
            batch=Structure.of_samples(features).batch,
            return_state=return_state,
            return_results=return_results,
            num_graphs=features.shape[0],
        )


def _last_linear(width: int, shrink: bool, bias: bool = True) -> nn.Linear:
    linear = nn.Linear(width, width, bias=bias)
    if shrink:
        stabilise(linear)
    return linear


def _state_network(width: int, depth: int, shrink: bool) -> nn.Sequential | None:
    blocks = [part for _ in range(depth) for part in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*blocks, _last_linear(width, shrink)) if blocks else None
