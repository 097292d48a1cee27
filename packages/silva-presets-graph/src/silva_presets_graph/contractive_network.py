"""What the contractive graph networks share: their solver settings, input and readout."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators import SILVANetworkOutput, SILVAStack, Structure
from silva_operators.toolkit import StackOutput, check_choice, check_positive, pool, warn_unused
from silva_presets_graph.inputs import GraphData, Task, read_graph
from silva_solvers import SolverConfig

TYPICAL_NODES = 32.0
_SOLVER = SolverConfig(backward_mode="implicit", stop_mode="relative", tol=1e-4, backward_tol=1e-4)


def solver_config(alpha: float, options: Mapping[str, Any]) -> SolverConfig:
    """Implicit gradients at a relative residual of 1e-4, unless ``options`` say otherwise."""
    return _SOLVER.replace(alpha=alpha, **options)


class ContractiveNetwork(nn.Module):
    """A stack of contractive layers and a head. A subclass builds both and defines `_solve`."""

    layers: SILVAStack
    head: nn.Module

    def __init__(self, task: Task, typical_nodes: float, edge_weights: bool) -> None:
        super().__init__()
        check_choice("task", task, get_args(Task))
        if not typical_nodes > 0:
            raise ValueError(f"typical_nodes={typical_nodes} is invalid; use a positive number.")
        if task == "node" and typical_nodes != TYPICAL_NODES:
            warn_unused("typical_nodes", typical_nodes, "on task='node'")
        self.task, self.typical_nodes, self.edge_weights = task, typical_nodes, edge_weights

    @property
    def hidden_dims(self) -> Sequence[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | Structure | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: Literal[False] = False,
        return_results: Literal[False] = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | Structure | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        return_state: Literal[True],
        return_results: bool = False,
        num_graphs: int | None = None,
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | Structure | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        return_state: bool = False,
        return_results: Literal[True],
        num_graphs: int | None = None,
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | Structure | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVANetworkOutput: ...
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | Structure | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVANetworkOutput:
        """Predict (nodes, out_dim), or (graphs, out_dim) for ``task="graph"``.

        Args:
            x: (nodes, in_dim), dense or sparse; or a PyG ``Data`` or ``Batch``, whose
                ``edge_weight`` or else ``edge_attr`` holds the weights.
            edge_index: (2, edges), sources in row 0. A :class:`Structure` takes the place of this
                and the other arguments about the graph, and keeps what was derived from the edges
                from one call to the next.
            edge_weight: (edges,), for a network built with ``edge_weights=True``.
            batch: (nodes,) each row's graph.
            return_state: Return a :class:`SILVANetworkOutput`.
            return_results: The same, with each layer's report.
            num_graphs: Counts trailing empty graphs.
        """
        if edge_weight is not None and not self.edge_weights:
            raise ValueError(
                "edge_weight would be ignored; build the network with edge_weights=True. To pass "
                "each node's graph, write batch=batch."
            )
        if not isinstance(edge_index, Structure):
            features, structure = read_graph(x, edge_index, edge_weight, batch, num_graphs)
            if (weights := getattr(x, "edge_weight", None)) is not None:
                structure = structure.with_edge_attr(weights)
        elif isinstance(x, Tensor) and all(one is None for one in (edge_weight, batch, num_graphs)):
            features, structure = x, edge_index
        else:
            raise ValueError("A Structure holds the whole graph; pass it with the tensor x alone.")
        rows, solved = self._solve(features, structure, return_results)
        if self.task == "graph":
            total = pool(rows, structure, "sum") / self.typical_nodes
            rows = torch.cat(
                [pool(rows, structure, "mean"), pool(rows, structure, "max"), total], 1
            )
        return solved.finish(self.head(rows), return_state)

    if TYPE_CHECKING:
        __call__ = forward

    def _head_width(self, hidden_dim: int) -> int:
        check_positive(hidden_dim=hidden_dim)
        return 3 * hidden_dim if self.task == "graph" else hidden_dim

    def _solve(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        """Return what the head reads of each node, and the layers' states."""
        raise NotImplementedError
