"""A graph network from any operators."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from torch import Tensor, nn

from silva_operators import (
    Context,
    GlobalBranch,
    Init,
    LocalBranch,
    Pooling,
    SelfBranch,
    SILVALayer,
    SILVANetworkOutput,
    SILVAStack,
    build_mlp_head,
)
from silva_operators.toolkit import (
    OneOrMore,
    StackOutput,
    check_positive,
    keywords_for,
    plan_layers,
    pool,
    takes_options,
    wanted_inputs,
    warn_unused,
)
from silva_presets_graph.inputs import GraphData, Task, read_graph
from silva_presets_graph.preset_network import check_readout
from silva_solvers import SolverConfig, SolverOptions, record_solves

_Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
_OPTIONS_OF = {"local": "local_kwargs", "global_term": "global_kwargs", "self_term": "self_kwargs"}


class SILVAGraphNetwork(nn.Module):
    """A stack of generic :class:`SILVALayer`, with no tanh between them or before the head.

    ``config``, each branch and each branch's options may be a list with one entry per layer. One
    module given for several layers is shared by them; a name or factory gives each its own.

    Args:
        in_dim: The input's width.
        hidden_dims: One width, or one per layer.
        out_dim: The output's width.
        num_layers: The number of layers when ``hidden_dims`` is one width; by default 1.
        task: ``"node"`` for a row per node, ``"graph"`` for a row per graph.
        pooling: ``"mean"``, ``"sum"`` or ``"max"``.
        config: The solver's settings; by default 20 unrolled steps with ``alpha=0.5``.
        local: As in the layer.
        global_term: As in the layer.
        self_term: As in the layer.
        head_hidden_dims: Widths of the head's hidden blocks.
        dropout: The head's dropout.
        normalize: As in the layer.
        local_kwargs: As in the layer.
        global_kwargs: As in the layer.
        self_kwargs: As in the layer.
        encoder: A module to run in place of the layers, from ``x`` to rows of the last width. It is
            called like a branch, with the parts of the graph that it takes.
        head: A module to run in place of the head.
        solver_configs: Another name for ``config``, as on the other networks.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``backward_mode``.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dims: int | Sequence[int],
        out_dim: int,
        num_layers: int | None = None,
        task: Task = "node",
        pooling: Pooling = "mean",
        config: SolverConfig | Sequence[SolverConfig] | None = None,
        local: OneOrMore[LocalBranch] = "graph",
        global_term: OneOrMore[GlobalBranch] = "mean",
        self_term: OneOrMore[SelfBranch] = None,
        head_hidden_dims: Sequence[int] = (),
        dropout: float = 0.0,
        normalize: bool = True,
        local_kwargs: _Options = None,
        global_kwargs: _Options = None,
        self_kwargs: _Options = None,
        encoder: nn.Module | None = None,
        head: nn.Module | None = None,
        *,
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_readout(task, pooling)
        self.task, self.pooling = task, pooling
        if config is not None and solver_configs is not None:
            raise ValueError("config and solver_configs are the same argument; give only one.")
        config = solver_configs if config is None else config
        if num_layers is None:
            num_layers = len(hidden_dims) if isinstance(hidden_dims, Sequence) else 1
        check_positive(num_layers=num_layers)
        _per_layer("hidden_dims", hidden_dims, num_layers)
        _per_layer("config", config, num_layers)
        plan = plan_layers(
            hidden_dims,
            [None] * num_layers,
            config,
            solver_options,
            default_alphas=[0.5] * num_layers,
            unrolled_budget=20,
        )
        parts: dict[str, Any] = {
            "local": local,
            "global_term": global_term,
            "self_term": self_term,
            "local_kwargs": local_kwargs,
            "global_kwargs": global_kwargs,
            "self_kwargs": self_kwargs,
            "normalize": normalize,
            "contraction": contraction,
            "init": init,
        }
        self.encoder, self.layers = encoder, SILVAStack()
        self._planned_dims = [width for width, _ in plan]
        if encoder is None:
            for (width, own), chosen in zip(plan, _split(parts, num_layers), strict=True):
                self.layers.append(SILVALayer(in_dim, width, config=own, **chosen))
                in_dim = width
        else:
            wanted_inputs(encoder)
            _warn_replaced("encoder", {**parts, **solver_options, "config": config})
        if head is None:
            head = build_mlp_head(plan[-1][0], out_dim, head_hidden_dims, dropout)
        else:
            _warn_replaced(
                "head", {"head_hidden_dims": tuple(head_hidden_dims), "dropout": dropout}
            )
        self.head = head

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims or self._planned_dims

    @overload
    def forward(
        self,
        x: Tensor | GraphData,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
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
        edge_attr: Tensor | None = None,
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
        edge_attr: Tensor | None = None,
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
        edge_attr: Tensor | None = None,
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
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVANetworkOutput:
        """As :meth:`SILVAGraphPresetNetwork.forward`, with (edges, features) ``edge_attr``."""
        features, structure = read_graph(x, edge_index, edge_attr, batch, num_graphs)
        if self.encoder is None:
            solved = self.layers(features, structure, None, return_results)
        else:
            keywords = keywords_for(self.encoder, Context(structure, features, features))
            solved = _encode(self.encoder, features, keywords, return_results)
        state = solved.states[-1]
        summary = state if self.task == "node" else pool(state, structure, self.pooling)
        return solved.finish(self.head(summary), return_state)

    if TYPE_CHECKING:
        __call__ = forward


def _encode(
    encoder: nn.Module, x: Tensor, keywords: dict[str, Any], return_results: bool
) -> StackOutput:
    if not return_results:
        return StackOutput([encoder(x, **keywords)], None)
    with record_solves() as results:
        return StackOutput([encoder(x, **keywords)], results)


def _per_layer(name: str, value: Any, count: int) -> list[Any]:
    if not _is_listed(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} has {len(value)} entries, but num_layers={count}; give one entry per layer."
        )
    return list(value)


def _is_listed(value: object) -> bool:
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
    return is_sequence or type(value) is nn.ModuleList


def _split(parts: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Each layer's arguments."""
    columns = {name: _per_layer(name, value, count) for name, value in parts.items()}
    for branch, options in _OPTIONS_OF.items():
        # Options given once are for the layers that can take them.
        takers = [takes_options(choice) for choice in columns[branch]]
        if any(takers) and not _is_listed(parts[options]):
            columns[options] = [parts[options] if takes else None for takes in takers]
    return [{name: column[index] for name, column in columns.items()} for index in range(count)]


def _warn_replaced(part: str, arguments: Mapping[str, Any]) -> None:
    known = inspect.signature(SILVAGraphNetwork).parameters
    for name, value in arguments.items():
        if name not in known or value != known[name].default:
            warn_unused(name, value, f"beside a custom {part}")
