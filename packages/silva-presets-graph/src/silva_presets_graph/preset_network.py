"""The paper's graph network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack, get_args, overload

from torch import Tensor, nn

from silva_operators import (
    Init,
    Pooling,
    SILVALayer,
    SILVANetworkOutput,
    SILVAStack,
    build_mlp_head,
)
from silva_operators.toolkit import check_choice, plan_layers, pool, tanh, warn_unused
from silva_presets_graph.inputs import GraphData, Task, read_graph
from silva_presets_graph.preset_layer import (
    UNROLLED_BUDGET,
    AttentionMode,
    GraphMode,
    SILVAGraphPresetLayer,
)
from silva_solvers import SolverConfig, SolverOptions

DEFAULT_ALPHAS = (0.5, 0.2)


def check_readout(task: Task, pooling: Pooling) -> None:
    check_choice("task", task, get_args(Task))
    check_choice("pooling", pooling, get_args(Pooling))
    if task == "node" and pooling != "mean":
        warn_unused("pooling", pooling, "without task='graph'")


class SILVAGraphPresetNetwork(nn.Module):
    """A stack of :class:`SILVAGraphPresetLayer` with tanh between, and ``head(tanh(state))``.

    Args:
        in_dim: The input's width.
        hidden_dim: One width, or one per layer.
        out_dim: The output's width.
        task: ``"node"`` for a row per node, ``"graph"`` for a row per graph.
        pooling: ``"mean"`` and ``"max"`` pool the state before the tanh, ``"sum"`` after it.
        attention_mode: As in the layer.
        graph_mode: As in the layer.
        num_heads: As in the layer.
        k_neighbors: As in the layer.
        local_depth: As in the layer.
        layer1_alpha: The first layer's damping; unset, 0.5.
        layer2_alpha: The second layer's; unset, 0.2.
        stack_alphas: One damping value per layer, in place of those two.
        head_hidden_dims: Widths of the head's hidden blocks.
        dropout: The head's dropout.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 15 in unrolled mode.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int | Sequence[int],
        out_dim: int,
        *,
        task: Task = "node",
        pooling: Pooling = "mean",
        attention_mode: AttentionMode = "simple",
        graph_mode: GraphMode = "GAT",
        num_heads: int = 4,
        k_neighbors: int = 16,
        local_depth: int = 1,
        layer1_alpha: float | None = None,
        layer2_alpha: float | None = None,
        stack_alphas: Sequence[float] | None = None,
        head_hidden_dims: Sequence[int] = (),
        dropout: float = 0.0,
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_readout(task, pooling)
        self.task, self.pooling = task, pooling
        plan = plan_layers(
            hidden_dim,
            _given_alphas((layer1_alpha, layer2_alpha), stack_alphas),
            solver_configs,
            solver_options,
            default_alphas=DEFAULT_ALPHAS,
            unrolled_budget=UNROLLED_BUDGET,
        )
        self.layers = SILVAStack()
        for width, config in plan:
            layer = SILVAGraphPresetLayer(
                in_dim,
                width,
                attention_mode=attention_mode,
                graph_mode=graph_mode,
                num_heads=num_heads,
                k_neighbors=k_neighbors,
                local_depth=local_depth,
                config=config,
                contraction=contraction,
                init=init,
            )
            self.layers.append(layer)
            in_dim = width
        self.head = build_mlp_head(in_dim, out_dim, head_hidden_dims, dropout)

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    @property
    def layer1(self) -> SILVALayer:
        """The first layer."""
        return self.layers[0]

    @layer1.setter
    def layer1(self, layer: SILVALayer) -> None:
        self.layers[0] = layer

    @property
    def layer2(self) -> SILVALayer | None:
        """The second layer, if there is one."""
        return self.layers[1] if len(self.layers) > 1 else None

    @layer2.setter
    def layer2(self, layer: SILVALayer) -> None:
        self.layers[1] = layer

    @property
    def extra_layers(self) -> list[SILVALayer]:
        """The layers after the second."""
        return list(self.layers)[2:]

    def __setattr__(self, name: str, value: Tensor | nn.Module) -> None:
        # torch would register the new layer beside the stack, where it would never run.
        if name in ("layer1", "layer2", "extra_layers"):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | None = None,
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
        edge_index: Tensor | None = None,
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
        edge_index: Tensor | None = None,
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
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVANetworkOutput: ...
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVANetworkOutput:
        """Predict (nodes, out_dim), or (graphs, out_dim) for ``task="graph"``.

        Args:
            x: (nodes, in_dim), or a PyG ``Data`` or ``Batch``.
            edge_index: (2, edges), sources in row 0.
            batch: (nodes,) each row's graph.
            return_state: Return a :class:`SILVANetworkOutput`.
            return_results: The same, with each layer's report.
            num_graphs: Counts trailing empty graphs.
        """
        features, structure = read_graph(x, edge_index, None, batch, num_graphs)
        solved = self.layers(features, structure, return_results=return_results)
        state = solved.states[-1]
        if self.task == "node":
            summary = tanh(state)
        elif self.pooling == "sum":
            summary = pool(tanh(state), structure, "sum")
        else:
            summary = tanh(pool(state, structure, self.pooling))
        return solved.finish(self.head(summary), return_state)

    if TYPE_CHECKING:
        __call__ = forward


def _given_alphas(
    pair: tuple[float | None, float | None], stack: Sequence[float] | None
) -> Sequence[float | None] | None:
    if stack is None:
        return None if pair == (None, None) else pair
    if not isinstance(stack, Sequence):
        raise TypeError(f"stack_alphas must be a list with one value per layer, not {stack!r}.")
    # silva_graph_preset() spells out the defaults, which must not count as a contradiction.
    for index, (alpha, default) in enumerate(zip(pair, DEFAULT_ALPHAS, strict=True)):
        if alpha not in (None, default, *stack[index : index + 1]):
            raise ValueError(
                f"layer{index + 1}_alpha={alpha} contradicts stack_alphas={stack}; give only one."
            )
    return stack
