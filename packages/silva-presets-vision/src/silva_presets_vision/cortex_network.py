"""Cortex layers in sequence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, overload

from torch import Tensor, nn

from silva_operators import SILVALayer, SILVAStack, Structure
from silva_operators.toolkit import check_choice, warn_unused
from silva_solvers import SolverResult

Link = Literal["tanh", "relu", "identity"] | nn.Module
_LINKS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU, "identity": nn.Identity}


class SILVACortexOutput(NamedTuple):
    """What a cortex returns with ``return_state`` or ``return_results``."""

    output: Tensor
    """The head's output."""
    state: Tensor
    """The last layer's state."""
    states: list[Tensor]
    """Every layer's state."""
    solver_results: list[SolverResult[Tensor]] | None
    """Each layer's report, with ``return_results``."""


class SILVACortexNetwork(nn.Module):
    """Layers such as :class:`SILVACortexLayer`, each fed the state before it through a link.

    Args:
        layers: The layers, in order.
        links: ``"tanh"``, ``"relu"``, ``"identity"`` or a module; or a list with one for each gap.
        head: Reads the last state; by default the state is the output.
    """

    def __init__(
        self,
        layers: Sequence[SILVALayer],
        *,
        links: Link | list[Link] | tuple[Link, ...] = "tanh",
        head: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not layers:
            raise ValueError("layers is empty; give at least one SILVACortexLayer.")
        for layer in layers:
            if not isinstance(layer, SILVALayer):
                raise TypeError(f"layers must hold SILVACortexLayers, not {type(layer).__name__}.")
        self.layers = SILVAStack(layers)
        self.links = nn.ModuleList(_link(link) for link in _one_per_gap(links, len(layers) - 1))
        self.head = nn.Identity() if head is None else head

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    @overload
    def forward(
        self,
        x: Tensor,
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
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        return_state: Literal[True],
        return_results: bool = False,
        num_graphs: int | None = None,
    ) -> SILVACortexOutput: ...
    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        return_state: bool = False,
        return_results: Literal[True],
        num_graphs: int | None = None,
    ) -> SILVACortexOutput: ...
    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVACortexOutput: ...
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_state: bool = False,
        return_results: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SILVACortexOutput:
        """Solve each layer in turn and apply the head.

        Args:
            x: The first layer's input, one row per sample or node.
            edge_index: (2, edges), for terms that use it.
            edge_attr: (edges, features).
            batch: (rows,) each row's graph.
            return_state: Return a :class:`SILVACortexOutput`.
            return_results: The same, with each layer's report.
            num_graphs: Counts trailing empty graphs.
        """
        structure = Structure(x, edge_index, edge_attr, batch, num_graphs)
        states, results = self.layers(x, structure, self._follow_link, return_results)
        output: Tensor = self.head(states[-1])
        if return_state or return_results:
            return SILVACortexOutput(output, states[-1], states, results)
        return output

    if TYPE_CHECKING:
        __call__ = forward

    def _follow_link(self, index: int, state: Tensor) -> Tensor:
        incoming: Tensor = self.links[index](state)
        return incoming


def _one_per_gap(links: Link | list[Link] | tuple[Link, ...], gaps: int) -> Sequence[Link]:
    if not isinstance(links, list | tuple):
        if not gaps and links != "tanh":
            warn_unused("links", links, "on a single layer")
        return [links] * gaps
    if len(links) != gaps:
        raise ValueError(
            f"There are {len(links)} links for {gaps + 1} layers; give {gaps}, or one for all."
        )
    return links


def _link(link: Link) -> nn.Module:
    if isinstance(link, nn.Module):
        return link
    check_choice("links", link, _LINKS)
    return _LINKS[link]()
