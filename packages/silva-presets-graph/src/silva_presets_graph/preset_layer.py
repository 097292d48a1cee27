"""The paper's graph layer."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators import Init, SILVALayer, Structure
from silva_operators.toolkit import check_choice, check_positive, skippable, warn_unused
from silva_solvers import SolverConfig, SolverResult

GraphMode = Literal["GAT", "graph_attention", "mean", "graph", "none"]
AttentionMode = Literal["simple", "static", "mean", "topk", "none"]
UNROLLED_BUDGET = 15


class SILVAGraphPresetLayer(SILVALayer):
    r"""The fixed point of the paper's graph field.

    .. math:: z = \mathrm{LayerNorm}(\mathrm{ReLU}(W_{stim} x + L(\tanh z) + G(\tanh z)))

    Args:
        in_dim: The input's width.
        hidden_dim: The state's width.
        attention_mode: :math:`G`: a gated mean field (``"simple"``), a plain one (``"static"``,
            ``"mean"``), top-k attention (``"topk"``) or ``"none"``.
        graph_mode: :math:`L`: attention (``"GAT"``, ``"graph_attention"``), the neighbours' mean
            (``"mean"``, ``"graph"``) or ``"none"``.
        num_heads: Heads of the graph attention.
        k_neighbors: Matches of the top-k attention.
        local_depth: How often :math:`L` is applied, with tied weights and tanh between.
        config: The solver's settings; by default 15 unrolled steps with ``alpha=0.5``.
        normalize: Whether there is a LayerNorm.
        contraction: Makes the field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
    """

    attribute_names: ClassVar[dict[str, str]] = {"stimulus": "input_injection"}
    input_names = ("edge_index", "batch")
    input_injection: nn.Module

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int = 64,
        *,
        attention_mode: AttentionMode = "simple",
        graph_mode: GraphMode = "GAT",
        num_heads: int = 4,
        k_neighbors: int = 16,
        local_depth: int = 1,
        config: SolverConfig | None = None,
        normalize: bool = True,
        contraction: float | None = None,
        init: Init = "stable",
    ) -> None:
        check_choice("graph_mode", graph_mode, get_args(GraphMode))
        check_choice("attention_mode", attention_mode, get_args(AttentionMode))
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        check_positive(num_heads=num_heads, k_neighbors=k_neighbors)
        attends = graph_mode in ("GAT", "graph_attention")
        if num_heads != 4 and not attends:
            warn_unused("num_heads", num_heads, f"with graph_mode={graph_mode!r}")
        if k_neighbors != 16 and attention_mode != "topk":
            warn_unused("k_neighbors", k_neighbors, f"with attention_mode={attention_mode!r}")
        local_kwargs: dict[str, Any] = {"heads": num_heads} if attends else {}
        default = SolverConfig(alpha=0.5).with_unrolled_budget(UNROLLED_BUDGET)
        super().__init__(
            in_dim,
            hidden_dim,
            local=graph_mode,
            global_term=attention_mode,
            config=default if config is None else config,
            output_activation=torch.relu,
            normalize=normalize,
            local_kwargs=local_kwargs,
            global_kwargs={"k": k_neighbors} if attention_mode == "topk" else None,
            stimulus=nn.Linear(in_dim, hidden_dim),
            local_depth=local_depth,
            contraction=contraction,
            init=init,
        )

    @skippable
    def f(  # type: ignore[override]
        self, z: Tensor, x: Tensor, edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        """One undamped step from the state ``z``."""
        return self.step_once(z, x, Structure(x, edge_index, batch=batch))

    def branches(  # type: ignore[override]
        self, z: Tensor, x: Tensor, edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Each branch's contribution at the state ``z``; see :meth:`Field.branches`."""
        return super().branches(z, x, edge_index, batch=batch)

    @overload  # type: ignore[override]
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: Literal[False] = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        *,
        return_result: Literal[True],
        num_graphs: int | None = None,
    ) -> SolverResult[Tensor]: ...
    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SolverResult[Tensor]: ...
    @skippable
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SolverResult[Tensor]:
        """Solve for the (nodes, hidden_dim) state; the arguments are :class:`SILVALayer`'s."""
        return self.solve(x, Structure(x, edge_index, None, batch, num_graphs), z0, return_result)

    if TYPE_CHECKING:
        __call__ = forward  # type: ignore[assignment]
