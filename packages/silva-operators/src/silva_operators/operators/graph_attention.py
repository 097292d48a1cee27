"""Multi-head attention over a graph's edges."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.arguments import check_heads, check_positive
from silva_operators.binding import Bound, Context, LocalTerm
from silva_operators.contraction import safe_sqrt, sparse_gain, spectral_bound
from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.attention import FoldedAttention, aggregate_features, attention_weights
from silva_operators.kernels.product import Affine
from silva_operators.kernels.sparse import aggregate
from silva_operators.shortcuts import affine_parts
from silva_operators.structure import Structure


class _Parts(NamedTuple):
    """The weights, multiplied out. With ``concat=False`` the maps include the output projection."""

    adjacency: Adjacency
    node_maps: Tensor  # (heads, channels, dim)
    source_scores: Tensor  # (heads, dim)
    target_scores: Tensor
    edge_scores: Tensor | None  # (edges, heads)
    features: Tensor | None  # (edges, count), if edges send messages
    feature_map: Tensor | None  # (dim, heads * count)
    bias: Tensor | None


class GraphAttentionLocal(LocalTerm):
    r"""Graph attention, named ``"gat"``, ``"GAT"`` or ``"graph_attention"``.

    Each head computes :math:`\sum_{j \to i} a_{ij} W y_j`, where :math:`a_{ij}` is the softmax over
    the sources of :math:`i` of

    .. math::
        \mathrm{LeakyReLU}(u_{dst} \cdot W y_i + u_{src} \cdot W y_j + u_{edge} \cdot W_e e_{ij})

    Args:
        dim: The signal's width.
        heads: The number of heads.
        edge_dim: The width of ``edge_attr``; None leaves edge features out.
        concat: True puts heads of width ``dim / heads`` side by side; False averages heads of width
            ``dim`` and projects the result.
        leaky_relu_slope: The slope for negative scores.
        add_self_loops: Append a loop with zero features to every node, keeping existing ones.
        bias: Whether the projection of ``concat=False`` has a bias.
        edge_messages: Add :math:`W_e e_{ij}` to the message too.
    """

    def __init__(
        self,
        dim: int,
        heads: int = 4,
        edge_dim: int | None = None,
        concat: bool = True,
        leaky_relu_slope: float = 0.2,
        add_self_loops: bool = False,
        bias: bool = False,
        *,
        edge_messages: bool = False,
    ) -> None:
        super().__init__(dim)
        check_positive(heads=heads)
        if concat:
            check_heads(dim, heads)
        if concat and bias:
            raise ValueError(
                "bias=True belongs to the projection of concat=False; drop one of them."
            )
        if edge_messages and edge_dim is None:
            raise ValueError("edge_messages=True needs edge features; set edge_dim to their width.")
        self.heads, self.edge_dim, self.concat = heads, edge_dim, concat
        self.leaky_relu_slope, self.add_self_loops = leaky_relu_slope, add_self_loops
        self.edge_messages = edge_messages
        channels = dim // heads if concat else dim

        def scorer() -> nn.Parameter:
            return nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, channels)))

        def projection(width: int) -> nn.Linear:
            linear = nn.Linear(width, heads * channels, bias=False)
            nn.init.xavier_uniform_(linear.weight)
            return linear

        self.attn_src, self.attn_dst, self.node_proj = scorer(), scorer(), projection(dim)
        if edge_dim is not None:
            check_positive(edge_dim=edge_dim)
            self.attn_edge, self.edge_proj = scorer(), projection(edge_dim)
        if not concat:
            self.out_proj = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        parts = self._fold(context)
        if context.anchor is not None:
            return self._bind_anchored(parts, context.anchor, context)
        values, output = parts.node_maps.flatten(0, 1), parts.feature_map
        if not self.concat:
            # Aggregating the signal first leaves one product per step, for nodes and edges alike.
            output = parts.node_maps.transpose(0, 1).flatten(1)
            if parts.feature_map is not None:
                output = torch.cat([output, parts.feature_map], dim=1)
        elif output is not None:
            keep = torch.eye(self.dim, dtype=output.dtype, device=output.device)
            output = torch.cat([keep, output], dim=1)
        attend = FoldedAttention.of(
            parts.adjacency,
            values if self.concat else None,
            parts.source_scores,
            parts.target_scores,
            parts.edge_scores,
            parts.features,
            output,
            self.leaky_relu_slope,
        )
        bias = parts.bias
        return Bound(attend if bias is None else lambda y: attend(y) + bias)

    def attention_weights(
        self, z: Tensor, edge_index: Tensor | None = None, edge_attr: Tensor | None = None
    ) -> Tensor:
        """The (edges, heads) weights, in the order of ``edge_index`` and then any added loops."""
        self.check_signal(z)
        parts = self._fold(Context(Structure(z, edge_index, edge_attr), z))
        return parts.adjacency.in_given_order(self._weights(parts, z))

    def output_weights(self) -> list[Tensor]:
        return [self.node_proj.weight]

    def extra_repr(self) -> str:
        return f"heads={self.heads}, concat={self.concat}, add_self_loops={self.add_self_loops}"

    def _weights(self, parts: _Parts, y: Tensor) -> Tensor:
        source, target = y @ parts.source_scores.T, y @ parts.target_scores.T
        slope = self.leaky_relu_slope
        return attention_weights(parts.adjacency, source, target, parts.edge_scores, slope)

    def _bind_anchored(self, parts: _Parts, anchor: Tensor, context: Context) -> Bound:
        weights, adjacency = self._weights(parts, anchor), parts.adjacency
        projection, constant = parts.node_maps.flatten(0, 1), parts.bias
        if parts.features is not None and parts.feature_map is not None:
            sums = aggregate_features(weights, parts.features, adjacency)
            constant = functional.linear(sums, parts.feature_map, constant)
        project = Affine.of(projection, None)

        def step(y: Tensor) -> Tensor:
            values = torch.unflatten(project(y), 1, parts.node_maps.shape[:2])
            heads = aggregate(weights, values, adjacency)
            out = heads.flatten(1) if self.concat else heads.sum(1)
            return out if constant is None else out + constant

        # Each row's weights sum to at most 1.
        spread = weights.new_ones(1, self.heads)
        if context.norm == "l2":
            spread = sparse_gain(weights, adjacency, context)
        if not self.concat:
            return Bound(step, (spread * spectral_bound(parts.node_maps)).sum(1))
        if context.norm == "l2":
            return Bound(step, spread.amax(1) * spectral_bound(projection))
        return Bound(step, safe_sqrt(spectral_bound(parts.node_maps).square().sum()))

    def _fold(self, context: Context) -> _Parts:
        def score(vectors: Tensor, maps: Tensor) -> Tensor:
            return (vectors[:, :, None] * maps).sum(1)

        node_maps = torch.unflatten(self.read(self.node_proj, context)[0], 0, (self.heads, -1))
        source, target = score(self.attn_src, node_maps), score(self.attn_dst, node_maps)
        edge_scores = features = edge_maps = feature_map = bias = None
        if self.edge_dim is not None:
            features, edge_maps = self._edge_parts(self.edge_dim, context)
            edge_scores = features @ score(self.attn_edge, edge_maps).T
        if not self.edge_messages:
            features = edge_maps = None
        if not self.concat:
            output, bias = self.read(self.out_proj, context)
            node_maps = output @ node_maps / self.heads
            if edge_maps is not None:
                feature_map = (output @ edge_maps / self.heads).transpose(0, 1).flatten(1)
        elif edge_maps is not None:
            feature_map = torch.block_diag(*edge_maps.unbind())  # type: ignore[no-untyped-call]
        adjacency = context.structure.adjacency(self.add_self_loops)
        return _Parts(
            adjacency, node_maps, source, target, edge_scores, features, feature_map, bias
        )

    def _edge_parts(self, edge_dim: int, context: Context) -> tuple[Tensor, Tensor]:
        """The features in slot order, and each head's map of them."""
        structure, like = context.structure, context.like
        features, basis = structure.edge_features, structure.edge_basis
        if features is None and structure.edge_index.shape[1] == 0:
            features = like.new_zeros(0, edge_dim)
        if features is None:
            raise ValueError(f"edge_dim={edge_dim} needs edge_attr; pass it, or use edge_dim=None.")
        features = features[:, None] if features.dim() == 1 else features
        shape = tuple(features.shape) if basis is None else (len(features), basis.shape[1])
        if shape[1:] != (edge_dim,):
            raise ValueError(
                f"edge_attr has shape {shape}, but edge_dim={edge_dim}; make them agree."
            )
        maps = affine_parts(self.edge_proj, edge_dim, like)[0]
        if basis is not None:
            maps = maps @ basis.to(like.dtype).T
        features = structure.in_slot_order(features.to(like.dtype), self.add_self_loops, 0.0)
        return features, torch.unflatten(maps, 0, (self.heads, -1))
