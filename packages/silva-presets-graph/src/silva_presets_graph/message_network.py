"""A general graph network: residual blocks, each around a contractive equilibrium."""

import math
from collections.abc import Callable, Sequence
from typing import Unpack

import torch
from torch import Tensor, nn

from silva_operators import Context, GraphLocal, SILVALayer, SILVAStack, Structure, build_mlp_head
from silva_operators.toolkit import StackOutput, check_positive
from silva_presets_graph.communities import CommunityEncoder
from silva_presets_graph.contractive_network import TYPICAL_NODES, ContractiveNetwork, solver_config
from silva_presets_graph.encoders import FeatureEncoder, encode_structure, encoding_width
from silva_presets_graph.inputs import Task
from silva_solvers import SolverOptions


class SILVAMessageNetwork(ContractiveNetwork):
    r"""Residual blocks that learn what a node should make of its neighbours.

    A node starts as :math:`h`, from its features and its :func:`structural_encoding`. Each block
    adds :math:`W_o z` to it, where :math:`z` is the equilibrium of

    .. math::
        z = \mathrm{ReLU}\big(S[u,\ \bar A u,\ A u / d] + \bar A z W + W_g\,\mathrm{mean}(z)\big)

    :math:`u` is the LayerNorm of :math:`h`, :math:`\bar A` averages over neighbours and :math:`A`
    sums. The two terms in :math:`z` are scaled so that the field is contractive for any weights. A
    node's own features and its neighbours' have separate weights, so neighbours need not be alike.

    Args:
        in_dim: The input's width. For a graph without features pass a column of ones.
        hidden_dim: The state's width.
        out_dim: The output's width.
        task: ``"node"`` for a row per node, ``"graph"`` for a row per graph.
        num_layers: The number of blocks.
        contraction: The bound on each field's gain, in (0, 1).
        ring_size: As in :func:`structural_encoding`; 0 keeps the degree alone.
        contrast: Also give :math:`S` the neighbours' mean standardised over each graph, which
            brings out faint differences between the communities of a dense graph.
        communities: Take the classes for communities. A :class:`CommunityEncoder` then infers them
            from the graph, the blocks read its beliefs, and the head corrects its logits.
        directed: Also give :math:`S` the mean and sum over outgoing edges.
        input_dropout: The share of features dropped in training.
        dropout: The share of hidden units dropped in training, outside the fields.
        normalize_input: Scale each row of ``x`` to length 1, as suits counts of words.
        edge_weights: Weight the edges by ``edge_weight``.
        head_hidden_dims: Widths of the head's hidden blocks; by default one of ``hidden_dim``.
        typical_degree: :math:`d`.
        typical_nodes: With ``task="graph"`` the head reads the nodes' mean, their maximum, and
            their sum divided by this.
        alpha: The solver's damping.
        **solver_options: Any :class:`SolverConfig` field. The defaults are implicit gradients and
            relative tolerances of 1e-4.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int,
        out_dim: int,
        *,
        task: Task = "node",
        num_layers: int = 2,
        contraction: float = 0.7,
        ring_size: int = 0,
        contrast: bool = False,
        communities: bool = False,
        directed: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_input: bool = False,
        edge_weights: bool = False,
        head_hidden_dims: Sequence[int] | None = None,
        typical_degree: float = 8.0,
        typical_nodes: float = TYPICAL_NODES,
        alpha: float = 1.0,
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__(task, typical_nodes, edge_weights)
        check_positive(num_layers=num_layers)
        if not typical_degree > 0 or contraction is None:
            raise ValueError(
                f"typical_degree={typical_degree} must be above 0, and contraction={contraction} "
                "in (0, 1)."
            )
        if communities and task != "node":
            raise ValueError("communities=True classifies nodes; drop it, or use task='node'.")
        self.ring_size, self.typical_degree = ring_size, typical_degree
        self.contrast, self.directed = contrast, directed
        self.encoder = FeatureEncoder(
            in_dim,
            hidden_dim,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_input=normalize_input,
        )
        self.structure_encoder = nn.Linear(encoding_width(ring_size), hidden_dim, bias=False)
        self.average = GraphLocal(hidden_dim, edge_weights=edge_weights, project=False)
        self.total = GraphLocal(1, aggregation="sum", edge_weights=edge_weights, project=False)
        views = 3 + 2 * directed + contrast
        self.layers = SILVAStack(
            SILVALayer(
                views * hidden_dim,
                hidden_dim,
                local_kwargs={"edge_weights": edge_weights},
                config=solver_config(alpha, solver_options),
                activation=None,
                output_activation=torch.relu,
                contraction=contraction,
            )
            for _ in range(num_layers)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(hidden_dim) for _ in range(num_layers))
        self.updates = nn.ModuleList(
            nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_dim, hidden_dim))
            for _ in range(num_layers)
        )
        widths = [hidden_dim] if head_hidden_dims is None else head_hidden_dims
        self.head = build_mlp_head(self._head_width(hidden_dim), out_dim, widths, dropout)
        self.communities = CommunityEncoder(in_dim, out_dim) if communities else None
        if communities:
            self.belief_encoder = nn.Linear(out_dim, hidden_dim, bias=False)
            self.head = _Correction(self.head, hidden_dim)

    def _solve(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        hidden = self.encoder(x) + self.structure_encoder(self._places(structure))
        logits = None if self.communities is None else self.communities(x, structure)
        if logits is not None:
            hidden = hidden + self.belief_encoder(logits.softmax(dim=1))
        views = self._bind_views(structure, hidden)

        def link(index: int, state: Tensor) -> Tensor:
            nonlocal hidden
            hidden = hidden + self.updates[index](state)
            return views(self.norms[index + 1](hidden))

        solved = self.layers(views(self.norms[0](hidden)), structure, link, return_results)
        rows = hidden + self.updates[-1](solved.states[-1])
        return rows if logits is None else torch.cat([rows, logits], dim=1), solved

    def _places(self, structure: Structure) -> Tensor:
        """The structural encoding, brought to about unit scale."""
        encoding = encode_structure(structure, self.ring_size)
        # The logarithm of the number of walks grows with their length times that of the degree.
        growth = torch.arange(encoding.shape[1], device=encoding.device)[1:]
        rings = encoding[:, 1:] / (growth * math.log(self.typical_degree) / 2).clamp(min=1)
        places = torch.cat([encoding[:, :1] - math.log1p(self.typical_degree), rings], dim=1)
        return places.to(self.structure_encoder.weight.dtype)

    def _degrees(self, structure: Structure, like: Tensor) -> Tensor:
        """What turns the mean over a node's neighbours into their sum over the typical degree."""
        weights, ones = structure.inputs()["edge_attr"], like.new_ones(len(like), 1)
        if self.edge_weights and weights is not None:
            structure = structure.with_edge_attr(weights.abs())
        return self.total.bind(Context(structure, ones)).step(ones) / self.typical_degree

    def _bind_views(self, structure: Structure, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function from the nodes to each one's view of itself and its neighbours."""
        sides = [structure]
        if self.directed:
            weights = structure.inputs()["edge_attr"]
            sides.append(Structure(like, structure.edge_index.flip(0), weights))
        gathers = [
            (self.average.bind(Context(side, like)).step, self._degrees(side, like))
            for side in sides
        ]
        graph_mean = structure.reducer(like, mean=True)

        def views(u: Tensor) -> Tensor:
            parts = [u]
            for average, degrees in gathers:
                mean = average(u)
                parts += [mean, mean * degrees]
            if self.contrast:
                centred = parts[1] - structure.to_rows(graph_mean(parts[1]))
                spread = (graph_mean(centred.square()) + 1e-4).rsqrt()
                parts.append(centred * structure.to_rows(spread))
            return torch.cat(parts, dim=1)

        return views


class _Correction(nn.Module):
    """Adds a head's output, from the first ``width`` columns, to the logits in the others."""

    def __init__(self, head: nn.Module, width: int) -> None:
        super().__init__()
        self.head, self.width, self.trust = head, width, nn.Parameter(torch.tensor(0.6))

    def forward(self, rows: Tensor) -> Tensor:
        output: Tensor = self.head(rows[:, : self.width]) + self.trust * rows[:, self.width :]
        return output
