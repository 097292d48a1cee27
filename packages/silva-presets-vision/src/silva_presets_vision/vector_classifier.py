"""The paper's classifier for flattened images."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from silva_operators import Init, SILVANetworkOutput, SILVAStack, Structure, build_mlp_head
from silva_operators.toolkit import check_positive, plan_layers
from silva_presets_vision.channels import UNROLLED_BUDGET, AttentionMode, GraphMode
from silva_presets_vision.classifier import Classifier
from silva_presets_vision.vector_layer import DEFAULT_ALPHA, SILVAVisionVectorLayer, as_vectors
from silva_solvers import SolverConfig, SolverOptions


class SILVAVisionVectorClassifier(Classifier[SILVANetworkOutput]):
    """A stack of :class:`SILVAVisionVectorLayer` with tanh between, and ``head(tanh(state))``.

    It takes images or (samples, in_dim) vectors.

    Args:
        in_dim: The number of values in an image.
        hidden_dim: One width, or one per layer.
        num_classes: The number of logits.
        attention_mode: As in the layer.
        graph_mode: As in the layer.
        k_neighbors: As in the layer.
        num_heads: As in the layer.
        alphas: One damping value per layer; unset, ``(0.25,)``.
        head_hidden_dims: Widths of the head's hidden blocks.
        dropout: The head's dropout.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 20 in unrolled mode.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int | Sequence[int],
        num_classes: int,
        *,
        attention_mode: AttentionMode = "simple",
        graph_mode: GraphMode = "GAT",
        k_neighbors: int = 4,
        num_heads: int = 4,
        alphas: Sequence[float] | None = None,
        head_hidden_dims: Sequence[int] = (),
        dropout: float = 0.0,
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_positive(num_classes=num_classes)
        plan = plan_layers(
            hidden_dim,
            alphas,
            solver_configs,
            solver_options,
            default_alphas=(DEFAULT_ALPHA,),
            unrolled_budget=UNROLLED_BUDGET,
        )
        self.layers = SILVAStack()
        for width, config in plan:
            layer = SILVAVisionVectorLayer(
                in_dim,
                width,
                attention_mode=attention_mode,
                graph_mode=graph_mode,
                k_neighbors=k_neighbors,
                num_heads=num_heads,
                config=config,
                contraction=contraction,
                init=init,
            )
            self.layers.append(layer)
            in_dim = width
        self.head = build_mlp_head(in_dim, num_classes, head_hidden_dims, dropout)

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    def _classify(
        self, x: Tensor, return_state: bool, return_results: bool
    ) -> Tensor | SILVANetworkOutput:
        x = as_vectors(x)
        solved = self.layers(x, Structure.of_samples(x), return_results=return_results)
        return solved.finish(self.head(torch.tanh(solved.states[-1])), return_state)
