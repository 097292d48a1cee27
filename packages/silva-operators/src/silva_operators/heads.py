"""From states to predictions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, get_args

from torch import Tensor, nn

from silva_operators.arguments import check_choice, check_positive, check_probability
from silva_operators.structure import Structure

Pooling = Literal["mean", "sum", "max"]


def pool_entities(
    z: Tensor, batch: Tensor | None = None, mode: Pooling = "mean", num_graphs: int | None = None
) -> Tensor:
    """Reduce (nodes, width) to one row per graph, in order. An empty graph gives zeros.

    Args:
        z: The rows to pool.
        batch: Each row's graph, in any order; None means one graph.
        mode: ``"mean"``, ``"sum"`` or ``"max"``.
        num_graphs: Counts trailing empty graphs.
    """
    check_choice("mode", mode, get_args(Pooling))
    return pool(z, Structure(z, batch=batch, num_graphs=num_graphs), mode)


def pool(z: Tensor, structure: Structure, mode: Pooling) -> Tensor:
    """:func:`pool_entities` for a structure that is already built."""
    check_choice("pooling", mode, get_args(Pooling))
    if z.dim() != 2:
        raise ValueError(f"Pooling needs shape (nodes, width), not {tuple(z.shape)}; flatten it.")
    if not z.is_floating_point():
        raise TypeError(f"Pooling needs floating-point rows, not {z.dtype}; use z.float().")
    if mode == "max":
        return structure.largest_per_graph(z)
    return structure.reducer(z, mean=mode == "mean")(z)


class _Head(nn.Sequential):
    """Drops its input itself, so that the layers keep their places whatever the rate."""

    def __init__(self, *layers: nn.Module, input_dropout: float = 0.0) -> None:
        super().__init__(*layers)
        self.input_dropout = input_dropout

    def forward(self, input: Tensor) -> Tensor:
        dropped = nn.functional.dropout(input, self.input_dropout, self.training)
        return super().forward(dropped)  # type: ignore[no-any-return,no-untyped-call]

    def extra_repr(self) -> str:
        return f"input_dropout={self.input_dropout}" if self.input_dropout else ""


def build_mlp_head(
    in_dim: int, out_dim: int, hidden_dims: Sequence[int] = (), dropout: float = 0.0
) -> nn.Sequential:
    """Blocks of Linear, ReLU and Dropout, then a Linear.

    With no hidden block, dropout acts on the head's input.
    """
    check_positive(in_dim=in_dim, out_dim=out_dim)
    check_probability("dropout", dropout)
    if isinstance(hidden_dims, int):
        raise TypeError(f"The head's hidden widths must be a list: [{hidden_dims}].")
    layers: list[nn.Module] = []
    widths = [in_dim, *hidden_dims]
    for before, after in pairwise(widths):
        check_positive(head_hidden_dims=after)
        layers += [nn.Linear(before, after), nn.ReLU(), *([nn.Dropout(dropout)] if dropout else [])]
    layers.append(nn.Linear(widths[-1], out_dim))
    return _Head(*layers, input_dropout=0.0 if hidden_dims else dropout)
