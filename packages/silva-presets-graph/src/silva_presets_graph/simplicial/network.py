"""The simplicial equilibrium network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators import (
    Init,
    Pooling,
    SILVANetworkOutput,
    SILVAStack,
    SimplicialComplex,
    Weighting,
    build_mlp_head,
)
from silva_operators.toolkit import (
    DEFAULT_ORDER,
    CellStructure,
    check_choice,
    plan_layers,
    warn_unused,
)
from silva_presets_graph.simplicial.layer import UNROLLED_BUDGET, Harmonic, SILVASimplicialLayer
from silva_solvers import SolverConfig, SolverOptions

SimplicialTask = Literal["simplex", "complex"]
DEFAULT_ALPHAS = (0.5, 0.2)


class SILVASimplicialNetwork(nn.Module):
    """A stack of :class:`SILVASimplicialLayer` with tanh between, and ``head(tanh(state))``.

    With ``weighting="signed"`` the output for each simplex changes sign with its orientation, and
    that for a complex does not change at all: every map up to the pooling is odd and has no bias,
    and absolute values are pooled.

    Args:
        in_dim: The input's width.
        hidden_dim: One width, or one per layer.
        out_dim: The output's width.
        rank: The signal's rank: 0 for vertices, 1 for edges, 2 for triangles, and so on.
        task: ``"simplex"`` for an output per simplex, ``"complex"`` to pool them.
        pooling: ``"mean"``, ``"sum"`` or ``"max"``.
        weighting: As in the layer.
        n_filters: As in the layer.
        harmonic: As in the layer.
        order_harmonic: As in the layer.
        alphas: Each layer's damping; unset, ``(0.5, 0.2)``.
        head_hidden_dims: Widths of the head's hidden blocks.
        dropout: The head's dropout.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive in L2; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 10 in unrolled mode.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int | Sequence[int],
        out_dim: int,
        *,
        rank: int = 1,
        task: SimplicialTask = "simplex",
        pooling: Pooling = "mean",
        weighting: Weighting = "mask",
        n_filters: int = 2,
        harmonic: Harmonic = "approximate",
        order_harmonic: int = DEFAULT_ORDER,
        alphas: Sequence[float] | None = None,
        head_hidden_dims: Sequence[int] = (),
        dropout: float = 0.0,
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_choice("task", task, get_args(SimplicialTask))
        check_choice("pooling", pooling, get_args(Pooling))
        if task == "simplex" and pooling != "mean":
            warn_unused("pooling", pooling, "on task='simplex'")
        self.rank, self.task, self.pooling, self.weighting = rank, task, pooling, weighting
        plan = plan_layers(
            hidden_dim,
            alphas,
            solver_configs,
            solver_options,
            default_alphas=DEFAULT_ALPHAS,
            unrolled_budget=UNROLLED_BUDGET,
        )
        self.layers = SILVAStack()
        for width, config in plan:
            layer = SILVASimplicialLayer(
                in_dim,
                width,
                rank=rank,
                weighting=weighting,
                n_filters=n_filters,
                harmonic=harmonic,
                order_harmonic=order_harmonic,
                config=config,
                contraction=contraction,
                init=init,
            )
            self.layers.append(layer)
            in_dim = width
        self.head = build_mlp_head(in_dim, out_dim, head_hidden_dims, dropout)
        if weighting == "signed" and task == "simplex":
            _make_odd(self.head)

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        return_state: Literal[False] = False,
        return_results: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        *,
        return_state: Literal[True],
        return_results: bool = False,
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        *,
        return_state: bool = False,
        return_results: Literal[True],
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        return_state: bool = False,
        return_results: bool = False,
    ) -> Tensor | SILVANetworkOutput: ...
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        return_state: bool = False,
        return_results: bool = False,
    ) -> Tensor | SILVANetworkOutput:
        """Predict (..., cells, out_dim) or, for ``task="complex"``, (..., complexes, out_dim).

        Many signals on one complex that is not a batch give (..., out_dim).

        Args:
            x: (..., cells, in_dim).
            complex: The signal's complex, or a batch of them.
            return_state: Return a :class:`SILVANetworkOutput`.
            return_results: The same, with each layer's report.
        """
        cells = CellStructure(x, complex, self.rank)
        solved = self.layers(x, cells, return_results=return_results)
        summary = torch.tanh(solved.states[-1])
        if self.task == "complex":
            summary = summary.abs() if self.weighting == "signed" else summary
            summary = cells.pool(summary, self.pooling)
        return solved.finish(self.head(summary), return_state)

    if TYPE_CHECKING:
        __call__ = forward


def _make_odd(head: nn.Sequential) -> None:
    for index, part in enumerate(head):
        if isinstance(part, nn.Linear):
            part.register_parameter("bias", None)
        elif isinstance(part, nn.ReLU):
            head[index] = nn.Tanh()
