"""The paper's convolutional classifier."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor

from silva_operators import Init, SILVANetworkOutput
from silva_operators.toolkit import plan_layers
from silva_presets_vision.aliases import alias
from silva_presets_vision.channels import STEM_ALPHAS, UNROLLED_BUDGET, AttentionMode, GraphMode
from silva_presets_vision.classifier import Classifier
from silva_presets_vision.stem import SILVAConvStem
from silva_presets_vision.vector_classifier import SILVAVisionVectorClassifier
from silva_solvers import SolverConfig, SolverOptions


class SILVAConvVisionClassifier(Classifier[SILVANetworkOutput]):
    """A :class:`SILVAConvStem`, ``stem``, then a :class:`SILVAVisionVectorClassifier`, ``core``.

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
        dropout: The stem's dropout.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 20 in unrolled mode.
    """

    layers = alias("core.layers", "The core's layers.")
    hidden_dims = alias("core.hidden_dims", "Each layer's width.")
    head = alias("core.head", "The core's head.")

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
        dropout: float = 0.3,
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
        widths = [width for width, _ in plan]
        self.stem = SILVAConvStem(in_channels, widths[0], image_size, dropout)
        self.core = SILVAVisionVectorClassifier(
            widths[0],
            widths,
            num_classes,
            attention_mode=attention_mode,
            graph_mode=graph_mode,
            k_neighbors=k_neighbors,
            num_heads=num_heads,
            solver_configs=[config for _, config in plan],
            contraction=contraction,
            init=init,
        )

    def _classify(
        self, x: Tensor, return_state: bool, return_results: bool
    ) -> Tensor | SILVANetworkOutput:
        return self.core(self.stem(x), return_state=return_state, return_results=return_results)
